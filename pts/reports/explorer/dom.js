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
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// A <details> whose body is built when it first opens.
function disclosure(title, build) {
  const node = el("details", el("summary", title));
  node.addEventListener("toggle", () => node.append(build()), { once: true });
  return node;
}

const bareId = (id) => id.replace(/^trace_/, "");
const shortId = (id) => bareId(id).slice(0, 12);
const whole = (n) => n.toLocaleString("en-US");
const countOf = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const signed = (x) => (x < 0 ? "−" : "+") + Math.abs(x).toFixed(2);
const arrow = (x) => (x > 0 ? "▲" : x < 0 ? "▼" : "•");
const oneLine = (text) => (text ?? "").replaceAll("\n", "\\n");
const token = (text) => el("code.token", oneLine(text));
const note = (text) => text && el("p.note", text);
const warning = (text) => text && el("p.warning", text);
const statusBadge = (status) => el("span.badge", { "data-status": status }, status);

// The one item whose id starts as typed, since pages and commands show only the start of an id.
function withId(items, idOf, typed) {
  const found = typed ? items.filter((item) => bareId(idOf(item)).startsWith(bareId(typed))) : [];
  return found.length === 1 ? found[0] : undefined;
}

const standIn = (noun, typed) => typed && warning(`${shortId(typed)} names no single ${noun} in this report, so this is another.`);

function partialWarning(runId) {
  const status = DATA.statuses[runId] ?? "complete";
  return status !== "complete" && warning(`Run ${shortId(runId)} is ${status}, so its results are partial.`);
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
