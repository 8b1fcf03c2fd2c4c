// Builds elements and formats numbers. A string is only ever added as a text node.

const DATA = JSON.parse(document.getElementById("data").textContent);

// el("p.note", {title: "x", onclick}, "text", child): falsy children are left out.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) node[key] = value;
      else if (key === "style") Object.assign(node.style, value);
      else if (value !== false && value != null) node.setAttribute(key, value);
    }
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// A <details> whose body is built when it first opens. Built again for the same `owner`, it stays open.
const openSections = new Set();
function disclosure(title, owner, build) {
  const key = JSON.stringify([title, owner]);
  const node = el("details", { open: openSections.has(key) }, el("summary", title));
  node.ontoggle = () => {
    openSections[node.open ? "add" : "delete"](key);
    if (node.open && node.children.length === 1) node.append(build());
  };
  return node;
}

// Whatever `rebuild` replaces, the focus returns to the control of the same name.
function keepingFocus(rebuild) {
  const { id, dataset } = document.activeElement;
  rebuild();
  const again = id ? document.getElementById(id) : dataset.focus && document.querySelector(`[data-focus="${CSS.escape(dataset.focus)}"]`);
  if (again) again.focus({ preventScroll: true });
}

// Scrolls a box, and never the page, as little as puts a node of it well in sight.
function revealIn(box, node) {
  if (!box || !node) return;
  const [outer, inner] = [box.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - Math.max(0, outer.height - inner.height) / 2;
}

const bareId = (id) => id.replace(/^(trace|[a-z_]+_evt)_/, "");
const shortId = (id) => bareId(id).slice(0, 12);
const whole = (n) => n.toLocaleString("en-US");
const countOf = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
// Halves go to even, as in the sentences that Python wrote: 25 of 40 is 0.62 in both.
const fixed = (x) => (Math.abs(x) % 0.5 === 0.125 ? x * 0.999 : x).toFixed(2);
const signed = (x) => (x < 0 ? "−" : "+") + fixed(Math.abs(x));
const spaced = (name) => name.replaceAll("_", " ");
const arrow = (x) => (x > 0 ? "▲" : x < 0 ? "▼" : "•");
const oneLine = (text) => (text ?? "").replaceAll("\n", "\\n");
const token = (text) => el("code.token", oneLine(text));
const note = (text) => text && el("p.note", text);
const warning = (text) => text && el("p.warning", text);
const statusBadge = (status) => el("span.badge", { "data-status": status }, status);

// The one item whose id starts as typed, since pages and commands show only the start of an id.
function withId(items, idOf, typed) {
  const found = typed ? items.filter((item) => [idOf(item), bareId(idOf(item))].some((id) => id.startsWith(typed))) : [];
  return found.length === 1 ? found[0] : found.find((item) => idOf(item) === typed);
}

const runName = (id) => DATA.runs.find((run) => run.run_id === id)?.name ?? shortId(id);
const notHere = (noun, typed, hint = "") => warning(`${shortId(typed) || typed} names no single ${noun} in this report. ${hint}`.trim());

function partialWarning(runId) {
  const status = DATA.statuses[runId] ?? "complete";
  return status !== "complete" && warning(`Run ${runName(runId)} is ${status}${status === "retracted" ? "" : ", so its results are partial"}.`);
}

function cellText(value) {
  if (value == null) return "–";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value !== "number") return oneLine(String(value));
  if (Number.isInteger(value)) return String(value);
  const rounded = Number(value.toPrecision(4));
  // 0.99996 is not 1.
  return String(Number.isInteger(rounded) && Math.abs(value - rounded) > 1e-9 ? Number(value.toPrecision(9)) : rounded);
}

// Cells are values or elements. A column that is null throughout is left out.
function table(columns, rows) {
  const used = columns.map((_, i) => i).filter((i) => rows.some((row) => row[i] != null));
  const numeric = columns.map((_, i) => rows.some((row) => typeof row[i] === "number"));
  const cell = (i, value) => {
    const content = value instanceof Node ? value : cellText(value);
    return el("td" + (numeric[i] ? ".number" : content.length > 40 ? ".long" : ""), content);
  };
  return el(
    "div.scroll",
    el(
      "table",
      el("thead", el("tr", used.map((i) => el(numeric[i] ? "th.number" : "th", columns[i].split(/(?<=_)/).flatMap((word) => [word, el("wbr")]))))),
      el("tbody", rows.map((row) => el("tr", used.map((i) => cell(i, row[i]))))),
    ),
  );
}

// Each scale comes as its colours at -1, -0.99 and so on up to 1.
const colourAt = (scale, value) => DATA.colours[scale][Math.round(100 * Math.max(-1, Math.min(1, value))) + 100];
