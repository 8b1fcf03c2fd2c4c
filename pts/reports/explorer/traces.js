// The list of traces, and one trace with its findings, its curve and its metatokens.

const CURVES = ["curve", "answers"];
const KEYS = { k: "previous-trace", j: "next-trace", p: "previous-finding", n: "next-finding" };

const traceKey = ({ trace }) => `${trace.run_id}/${trace.trace_id}`;
const pathOf = ({ trace }, finding) => ["traces", trace.run_id, trace.trace_id, finding?.event.event_id];
const latentsOf = (page) => page.exhibits.filter(({ name }) => name === "metatokens").flatMap(recordsOf);
const shownOf = (page) => page.findings.filter(({ event }) => passes(event));
const decides = (page, finding) => Boolean(finding) && finding.event.event_id === page.trace.deciding?.event_id;

// What a trace is listed by, and opens on: the finding that decided it, or else the largest that is shown.
function leadOf(page) {
  const shown = shownOf(page);
  return shown.find((finding) => decides(page, finding)) ?? shown.toSorted((a, b) => sizeOf(b.event) - sizeOf(a.event))[0];
}

function isListed(page) {
  page.words ??= [
    page.trace.trace_id, page.trace.query, page.tokens.join(""),
    ...page.findings.map(({ event }) => event.label), ...latentsOf(page).map((row) => row.label),
  ].join("\n").toLowerCase();
  if (!matchesSearch(page.words) || !isOfRun(page.trace.run_id)) return false;
  if (shownOf(page).length) return true;
  return !filtersEffects() && (!option("category") || latentsOf(page).some(passes));
}

// The order of trace_list.sql, by what the filters leave. Runs take turns, since their scales may differ.
function listedTraces() {
  const entries = DATA.traces.filter(isListed).map((page) => {
    const lead = leadOf(page);
    return { page, tier: decides(page, lead) ? page.trace.tier : 2, size: lead ? sizeOf(lead.event) : -1 };
  });
  entries.sort((a, b) => a.tier - b.tier || b.size - a.size);
  for (const own of Map.groupBy(entries, ({ page }) => page.trace.run_id).values()) own.forEach((entry, place) => (entry.place = place));
  return entries.sort((a, b) => a.place - b.place).map(({ page }) => page);
}

// What the address names is shown whatever the filters say, and nothing else stands in for it.
function addressed(listed) {
  const [, runId, traceId, eventId] = view.path;
  const run = withId([...new Set(DATA.traces.map(({ trace }) => trace.run_id))], (id) => id, runId);
  const isOwn = ({ trace }) => trace.run_id === run;
  if (runId && !run && !traceId) return { problem: notHere("run with traces", runId) };
  const page = traceId
    ? withId(DATA.traces.filter(isOwn), ({ trace }) => trace.trace_id, traceId)
    : runId ? listed.find(isOwn) : listed[0];
  if (!page) return { problem: traceId ? notHere("trace", traceId, "pts report --trace writes one with the traces that you name.") : note("No trace passes the filters.") };
  const finding = eventId ? withId(page.findings, ({ event }) => event.event_id, eventId) : leadOf(page);
  return { page, finding, problem: eventId && !finding && notHere("finding of this trace", eventId) };
}

function tracesPage() {
  const [list, detail] = [el("nav.list", { "aria-label": "Traces" }), el("article.trace")];
  let open; // the trace on screen, which is built again only if it or its marks change
  const update = () => keepingFocus(() => {
    const listed = listedTraces();
    const { page, finding, problem } = addressed(listed);
    if (!problem) settle(pathOf(page, finding));
    const choose = (other) => go({ path: pathOf(other) }, update);
    const { scrollTop } = list;
    fill(
      list,
      el("p.count", `${whole(listed.length)} of ${countOf(DATA.traces.length, "trace")}`),
      listed.map((other) => traceEntry(other, other === page, () => choose(other))),
      listed.length > 1 && note("Lost answers come first, and then the largest effects. Runs take turns."),
    );
    list.scrollTop = scrollTop;
    requestAnimationFrame(() => revealIn(list, list.querySelector("[aria-current]")));
    if (!page) return fill(detail, problem, (open = null));
    const shown = page.findings.filter((other) => other === finding || passes(other.event));
    const key = JSON.stringify([traceKey(page), shown.length, view.options]);
    // Charts are drawn a moment later, and the page must not jump meanwhile.
    detail.style.minHeight = open?.page === page ? `${detail.offsetHeight}px` : "";
    if (key !== open?.key) {
      open = { page, key, ...traceView(page, shown, (other) => go({ path: pathOf(page, other) }, update)) };
      fill(detail, open.node);
    }
    open.select(finding, stepper("trace", listed, page, choose), [problem, !listed.includes(page) && warning("The address names this trace, which the filters leave out.")]);
  });
  // A trace or a finding that a filter takes away gives way to the first that is left.
  const onFilter = () => {
    const listed = listedTraces();
    const { page, finding } = addressed(listed);
    settle(listed.includes(page) ? pathOf(page, finding && passes(finding.event) ? finding : null) : ["traces"]);
    update();
  };
  const events = DATA.traces.flatMap((page) => [...page.findings.map(({ event }) => event), ...latentsOf(page)]);
  update();
  return [filterBar(events, DATA.traces.map(({ trace }) => trace.run_id), onFilter), warning(DATA.subsets.traces), el("div.split", list, detail)];
}

function stepper(noun, items, current, onStep) {
  const index = items.indexOf(current);
  const button = (way, item, ...content) => {
    const id = `${way}-${noun}`;
    const key = Object.keys(KEYS).find((other) => KEYS[other] === id);
    const attributes = { id, "aria-label": `${way} ${noun}`, "aria-keyshortcuts": key, "aria-disabled": String(!item), onclick: () => item && onStep(item) };
    return el("button", attributes, content, " ", el("kbd", key));
  };
  const place = index < 0 ? countOf(items.length, noun) : `${noun} ${whole(index + 1)} of ${whole(items.length)}`;
  return items.length && el("span.stepper", button("previous", items[index - 1], "‹"), place, button("next", items[index + 1], "›"));
}

addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  if (!ctrlKey && !metaKey && !altKey && !target.matches("select, [type=search]")) document.getElementById(KEYS[key])?.click();
});

function traceEntry(page, isCurrent, onclick) {
  const lead = leadOf(page)?.event;
  return el(
    "button.entry",
    { onclick, "aria-current": isCurrent, "data-focus": traceKey(page) },
    el("span.question", page.trace.query),
    el(
      "span.meta", outcome(page.trace.success, page.trace.outcome), lead && (lead.is_set_aside ? el("span.chip", "set aside") : deltaChip(lead.event_type, deltaOf(lead), lead.shade)),
      el("small", page.findings.length || !page.trace.conclusion ? countOf(shownOf(page).length, "finding") : page.trace.conclusion),
    ),
  );
}

// Returns its element, and a function that selects a finding in it.
function traceView(page, shown, onPick) {
  const { trace } = page;
  const pick = (id) => {
    onPick(shown.find(({ event }) => event.event_id === id));
    // On a narrow screen the finding is under the curve, perhaps out of sight.
    const finding = document.getElementById("finding");
    if (finding.getBoundingClientRect().top > innerHeight - 120) scrollBy(0, finding.getBoundingClientRect().top - innerHeight + 220);
  };
  const text = traceText(page, shown.map(({ event }) => event), pick);
  const { reading, onDrawn } = tie(page, text);
  const card = (exhibit, more) => exhibitCard(exhibit, { filtered: true, onPick: (row) => pick(row.event_id), ...more });
  // The curve of what the search followed is the one that stays by the text.
  const curves = page.exhibits.filter(({ name }) => CURVES.includes(name));
  const followed = curves.find(({ name }) => (name === "answers") === (trace.follows === "answer")) ?? curves[0];
  const [steppers, notices, panel] = [el("div.steppers"), el("div"), el("div.pane")];
  const hidden = page.findings.length - shown.length;
  const written = el(
    "section.card.written",
    steppers, notices,
    el("p.headline", trace.headline),
    el("h2.question", trace.query),
    aboutTrace(trace),
    partialWarning(trace.run_id),
    hidden && warning(`The filters hide ${countOf(hidden, "finding")}.`),
    text, followed && [reading, card(followed, { onDrawn })],
    note(page.findings.length ? legendOf(page) : "No finding is stored for it."),
    disclosure("Prompt", "trace", () => el("pre", trace.prompt)),
  );
  const others = page.exhibits.filter((exhibit) => exhibit !== followed).map((exhibit) => card(exhibit, curves.includes(exhibit) && { onDrawn }));
  const select = (finding, traceStepper, warnings) => {
    fill(steppers, traceStepper, stepper("finding", shown, finding, onPick));
    fill(notices, warnings);
    fill(panel, finding && findingView(page, finding));
    stress(finding?.event);
    for (const mark of text.querySelectorAll("button")) mark.ariaPressed = String(mark.dataset.event === finding?.event.event_id);
    requestAnimationFrame(() => revealIn(text, text.querySelector("[aria-pressed=true]")));
  };
  return { select, node: el("div.panes", el("div.pane", written, others), panel) };
}

const aboutTrace = (trace) => el(
  "p.meta", outcome(trace.success, trace.outcome),
  el("span", trace.outcome ? `${trace.outcome}: ${trace.success == null ? "unknown" : trace.success ? "yes" : "no"}` : trace.answer == null ? "no answer found" : ["answer ", token(trace.answer)]),
  trace.finish_reason === "length" && el("span", `cut off at the token limit${trace.is_forced ? ", and made to answer" : ""}`),
  trace.source !== "sampled" && el("span", [trace.source, trace.source_id].filter(Boolean).join(" ")),
  trace.mean_token_prob != null && el("span", `the model writes its next token ${Math.round(100 * trace.mean_token_prob)}% of the time`),
  el("a", { href: address(["runs", trace.run_id]) }, `run ${runName(trace.run_id)}`),
  el("span", `trace ${shortId(trace.trace_id)}`),
);

function legendOf({ trace }) {
  if (trace.follows === "answer") return "Select a fork (shaded). ▲ raises and ▼ lowers the chance of its answer.";
  const ways = trace.outcome ? `▲ raises and ▼ lowers the chance of ${trace.outcome}.` : "▲ helps and ▼ hurts.";
  return `Select a pivot (filled), an anchor (underlined) or a span (shaded). ${ways}`;
}

function findingView(page, finding) {
  const { event } = finding;
  const letters = [...event.label];
  const label = isStretch(event) && letters.length > 80 ? [...letters.slice(0, 40), "…", ...letters.slice(-40)].join("") : event.label;
  const prefixOf = (length) => {
    const before = [...page.tokens.slice(0, length - page.trace.prompt_length).join("")];
    return (before.length > 36 ? "…" : "") + before.slice(-36).join("");
  };
  return el(
    "section.card.finding",
    { id: "finding" },
    el("h3", `${NOUNS[event.event_type]} `, token(label), el("small", `at token ${whole(event.token_start)}`)),
    effectSummary(event, page.trace.outcome),
    rolloutSides(finding, prefixOf, page.trace.outcome),
    chainList(finding),
  );
}
