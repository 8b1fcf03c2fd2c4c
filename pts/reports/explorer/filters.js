// The filter bar. Each threshold judges its own scale, and passes every other.

const THRESHOLDS = {
  pivotal_token: "Token |Δ|",
  thought_anchor: "Sentence |Δ|",
  decisive_span: "Span |Δ|",
  answer_fork: "Fork |Δ|",
  readout_score: "Lens probability",
  readout_cosine: "Lens cosine",
};
const filter = { search: "", run: "", category: "", sign: "", least: {} };

const categoryOf = (event) => event.category ?? "unknown";

function scaleOf(event) {
  if (event.readout_cosine != null) return "readout_cosine";
  return event.readout_score != null ? "readout_score" : event.event_type;
}

// A row that is no event, such as a point of a curve, always passes.
function passes(event) {
  const scale = scaleOf(event);
  if (!scale) return true;
  if (filter.category && categoryOf(event) !== filter.category) return false;
  const isLatent = scale.startsWith("readout");
  if (filter.sign && !isLatent && Math.sign(event.shade) !== Number(filter.sign)) return false;
  const size = isLatent ? event[scale] : sizeOf(event);
  return !filter.least[scale] || size >= filter.least[scale] - DATA.tolerance;
}

const filtersEffects = () =>
  Boolean(filter.sign || Object.keys(NOUNS).some((kind) => filter.least[kind]));

const matchesSearch = (lowerCaseText) => lowerCaseText.includes(filter.search.trim().toLowerCase());

// `events` are those that the page can show, which decide the choices that are offered.
function filterBar(events, runIds, onChange) {
  const sorted = (values) => [...new Set(values)].sort();
  const scales = new Set(events.map(scaleOf));
  const field = (key, title, control) => {
    control.value = filter[key];
    filter[key] = control.value; // what another page chose may not be on offer here
    control.id = `filter-${key}`;
    control.oninput = () => onChange((filter[key] = control.value));
    return el(`label.${key}`, el("span", title), control);
  };
  const choice = (key, title, options) => {
    const all = [["", "All"], ...options];
    return field(key, title, el("select", all.map(([value, text]) => el("option", { value }, text))));
  };
  for (const scale in filter.least) if (!scales.has(scale)) delete filter.least[scale];
  return el(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    field("search", "Search", el("input", { type: "search", placeholder: "question, text or label" })),
    choice("run", "Run", sorted(runIds).map((id) => [id, shortId(id)])),
    choice("category", "Category", sorted(events.map(categoryOf)).map((name) => [name, name])),
    choice("sign", "Direction", scales.has("answer_fork") || DATA.runs.some((run) => run.outcome) ? [["1", "▲ raises"], ["-1", "▼ lowers"]] : [["1", "▲ helps"], ["-1", "▼ hurts"]]),
    Object.keys(THRESHOLDS).filter((scale) => scales.has(scale)).map((s) => threshold(s, onChange)),
  );
}

// The slider's track is the scale's legend.
function threshold(scale, onChange) {
  const value = filter.least[scale] ?? 0;
  const shown = el("output", value.toFixed(2));
  const slider = el("input", { type: "range", id: `least-${scale}`, min: 0, max: 1, step: 0.01, value });
  slider.oninput = () => {
    filter.least[scale] = slider.valueAsNumber;
    shown.textContent = slider.valueAsNumber.toFixed(2);
    onChange();
  };
  const ramp = (sign) => {
    const stops = [0, 0.25, 0.5, 0.75, 1].map((size) => colourAt(scale, sign * size));
    return el("i.ramp", { style: { background: `linear-gradient(to right, ${stops})` } });
  };
  const ramps = scale.startsWith("readout") ? [ramp(1)] : [ramp(1), ramp(-1)];
  return el("label.threshold", el("span", `${THRESHOLDS[scale]} ≥ `, shown), el("div.ramps", ramps), slider);
}
