// The address is the whole state of the page, as in #traces/RUN/TRACE/FINDING?sign=-1.

const view = { path: [], options: {} };

const option = (name) => view.options[name] ?? "";

function address(path, options = {}) {
  const query = String(new URLSearchParams(Object.entries(options).filter(([, value]) => value)));
  return `#${path.filter(Boolean).map((part) => encodeURIComponent(part.toWellFormed())).join("/")}${query && "?"}${query}`;
}

function readAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  // Unlike decodeURIComponent, this takes a stray "%".
  view.path = path.split("/").map((part) => new URLSearchParams(`x=${part}`).get("x"));
  view.options = Object.fromEntries(new URLSearchParams(query.join("?")));
}

// Moves to another view, as a step that Back undoes or `instead` of this one, and then draws it.
function go({ path = view.path, options = view.options, instead = false }, draw = show) {
  const isSame = address(path, options) === address(view.path, view.options);
  Object.assign(view, { path, options });
  history[instead || isSame ? "replaceState" : "pushState"](null, "", address(path, options));
  draw();
}

// Writes down what a page chose for itself, so that a copy of the address shows the same.
const settle = (path) => go({ path, instead: true }, () => {});

// Typing a word, or dragging a slider, is one step.
function setOption(name, value, draw, { isGradual = false } = {}) {
  go({ options: { ...view.options, [name]: value }, instead: isGradual && isAdjusting === name }, draw);
  isAdjusting = isGradual && name;
}
let isAdjusting = false;
for (const type of ["change", "hashchange"]) addEventListener(type, () => (isAdjusting = false));

// A value that is not on offer is added, so that the control never shows another than the address has.
function chooser(id, title, options, chosen, onChoose) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const select = el("select", { id, onchange: () => onChoose(select.value) }, all.map(([value, text]) => el("option", { value }, text)));
  select.value = chosen;
  return el("label", el("span", title), select);
}

const optionChooser = (name, title, options, draw) =>
  chooser(`filter-${name}`, title, options, option(name), (value) => setOption(name, value, draw));

// Where a row of a run's figure or table leads, if it names an event or a trace.
function addressOfRow({ event_id: eventId, trace_id: traceId }, runId) {
  const isIt = ({ event }) => event.event_id === eventId;
  const trace = DATA.traces.find((page) => page.findings.some(isIt))?.trace;
  if (trace) return address(["traces", trace.run_id, trace.trace_id, eventId]);
  if (traceId && !DATA.events.some(isIt)) return address(["traces", runId, traceId, eventId]);
  return eventId && address(["events", eventId]);
}
