// The filter bar. Each threshold judges its own scale, and passes every other.

const THRESHOLDS = {
  pivotal_token: "Token |Δ|",
  thought_anchor: "Sentence |Δ|",
  decisive_span: "Span |Δ|",
  answer_fork: "Fork |Δ|",
  readout_score: "Lens probability",
  readout_cosine: "Lens cosine",
};

const categoryOf = (event) => event.category ?? "unknown";
const leastOf = (scale) => Math.min(1, Math.max(0, Number(option(scale)) || 0));
const reaches = (scale, size) => size == null || !leastOf(scale) || size >= leastOf(scale) - DATA.tolerance;
const sizeOnScale = (event) => event.readout_cosine ?? event.readout_score ?? sizeOf(event) ?? 0;

function scaleOf(event) {
  if (event.readout_cosine != null) return "readout_cosine";
  return event.readout_score != null ? "readout_score" : event.event_type;
}

// A row that is no event, such as a point of a curve, always passes.
function passes(event) {
  const scale = scaleOf(event);
  if (!scale || scale === "forced_answer") return true;
  if (option("category") && categoryOf(event) !== option("category")) return false;
  if (option("sign") && !scale.startsWith("readout") && Math.sign(event.shade) !== Number(option("sign"))) return false;
  return reaches(scale, sizeOnScale(event));
}

const filtersEffects = () => Boolean(option("sign") || Object.keys(NOUNS).some(leastOf));
const matchesSearch = (lowerCaseText) => lowerCaseText.includes(option("search").trim().toLowerCase());
const isOfRun = (runId) => runId.startsWith(option("run"));

// `events` are those that the page can show, which decide the choices that are offered.
function filterBar(events, runIds, onChange) {
  const sorted = (values) => [...new Set(values)].sort();
  const scales = new Set(events.map(scaleOf));
  const choice = (name, title, options) => optionChooser(name, title, [["", "All"], ...options], onChange);
  const search = el("input", { type: "search", id: "filter-search", placeholder: "question, text or label", value: option("search") });
  search.oninput = () => setOption("search", search.value, onChange, { isGradual: true });
  return el(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    el("label", el("span", "Search"), search),
    choice("run", "Run", sorted(runIds).map((id) => [id, runName(id)])),
    choice("category", "Category", sorted(events.map(categoryOf)).map((name) => [name, name])),
    choice("sign", "Direction", scales.has("answer_fork") || DATA.runs.some((run) => run.outcome) ? [["1", "▲ raises"], ["-1", "▼ lowers"]] : [["1", "▲ helps"], ["-1", "▼ hurts"]]),
    Object.keys(THRESHOLDS).filter((scale) => scales.has(scale) || leastOf(scale)).map((s) => threshold(s, onChange)),
  );
}

// The slider's track is the scale's legend.
function threshold(scale, onChange) {
  const value = leastOf(scale);
  const shown = el("output", value.toFixed(2));
  const slider = el("input", { type: "range", id: `least-${scale}`, min: 0, max: 1, step: 0.01, value });
  slider.oninput = () => {
    shown.textContent = slider.valueAsNumber.toFixed(2);
    setOption(scale, slider.valueAsNumber, onChange, { isGradual: true });
  };
  const ramp = (sign) => {
    const stops = [0, 0.25, 0.5, 0.75, 1].map((size) => colourAt(scale, sign * size));
    return el("i.ramp", { style: { background: `linear-gradient(to right, ${stops})` } });
  };
  const ramps = scale.startsWith("readout") ? [ramp(1)] : [ramp(1), ramp(-1)];
  return el("label.threshold", el("span", `${THRESHOLDS[scale]} ≥ `, shown), el("div.ramps", ramps), slider);
}
