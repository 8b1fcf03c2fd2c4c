// The list of traces, and one trace with its findings, its curve and its metatokens.

const traceKey = ({ trace }) => `${trace.run_id}/${trace.trace_id}`;
const latentsOf = (page) => page.exhibits.filter(({ name }) => name === "metatokens").flatMap(recordsOf);
const shownOf = (page) => page.findings.filter(({ event }) => passes(event));
const strongest = (findings) =>
  findings.reduce((a, b) => (sizeOf(b.event) > sizeOf(a.event) ? b : a), findings[0]);

function isListed(page) {
  page.words ??= [
    page.trace.trace_id, page.trace.query, page.tokens.join(""),
    ...page.findings.map(({ event }) => event.label), ...latentsOf(page).map((row) => row.label),
  ].join("\n").toLowerCase();
  if (!matchesSearch(page.words) || (filter.run && page.trace.run_id !== filter.run)) return false;
  if (shownOf(page).length) return true;
  return !filtersEffects() && (!filter.category || latentsOf(page).some(passes));
}

// The address holds the run, the trace and the event, so that a view can be bookmarked.
function tracesPage([runId, traceId, eventId]) {
  const runIds = [...new Set(DATA.traces.map(({ trace }) => trace.run_id))];
  const wantedRun = withId(runIds, (id) => id, runId);
  const ofRun = DATA.traces.filter(({ trace }) => trace.run_id === wantedRun);
  let current = traceId ? withId(ofRun, ({ trace }) => trace.trace_id, traceId) : ofRun[0];
  let shownBefore;
  const list = el("nav.list", { "aria-label": "Traces" });
  const detail = el("article.trace");
  const missing = !current && (traceId ? standIn("trace", traceId) : standIn("run with traces", runId));
  const addressOf = ({ trace }, id) => address("traces", trace.run_id, trace.trace_id, id);
  const choose = (page, id) => {
    if (page !== shownBefore) history.pushState(null, "", addressOf(page));
    [current, eventId] = [page, id];
    update();
    // On a narrow screen the finding is under the text, perhaps out of sight.
    const finding = id && document.getElementById("finding");
    if (finding && finding.getBoundingClientRect().top > innerHeight - 120) finding.scrollIntoView();
  };
  const update = () => {
    const listed = DATA.traces.filter(isListed);
    const page = listed.includes(current) ? current : listed[0];
    if (page && shownBefore) history.replaceState(null, "", addressOf(page, page === current && eventId));
    const [focus, { scrollTop }] = [document.activeElement?.dataset.focus, list];
    const textTop = detail.querySelector(".generated")?.scrollTop;
    // Charts are drawn a moment later, and the page must not jump meanwhile.
    detail.style.minHeight = page && page === shownBefore ? `${detail.offsetHeight}px` : "";
    list.replaceChildren(
      el("p.count", `${whole(listed.length)} of ${countOf(DATA.traces.length, "trace")}`),
      ...listed.map((other) => traceEntry(other, other === page, () => choose(other))),
    );
    detail.replaceChildren(page ? traceView(page, eventId, (id) => choose(page, id)) : note("No trace passes the filters."));
    list.scrollTop = scrollTop;
    const text = detail.querySelector(".generated");
    if (page === shownBefore) text?.scrollTo(0, textTop);
    else requestAnimationFrame(() => text?.scrollTo(0, (text.querySelector("[aria-pressed=true]")?.offsetTop ?? 0) - 80));
    shownBefore = page ?? shownBefore;
    if (focus) document.querySelector(`[data-focus="${CSS.escape(focus)}"]`)?.focus({ preventScroll: true });
  };
  const events = DATA.traces.flatMap((page) => [...page.findings.map(({ event }) => event), ...latentsOf(page)]);
  const bar = filterBar(events, runIds, update);
  update();
  return [bar, missing, warning(DATA.subsets.traces), el("div.split", list, detail)];
}

function traceEntry(page, isCurrent, onclick) {
  const shown = shownOf(page);
  const top = strongest(shown.filter(({ event }) => !event.is_set_aside))?.event;
  return el(
    "button.entry",
    { onclick, "aria-current": isCurrent, "data-focus": traceKey(page) },
    el("span.question", page.trace.query),
    el(
      "span.meta", outcome(page.trace.success, page.trace.outcome), top && deltaChip(top.event_type, deltaOf(top), top.shade),
      el("small", page.findings.length || !page.trace.conclusion ? countOf(shown.length, "finding") : page.trace.conclusion),
    ),
  );
}

function traceView(page, eventId, onPick) {
  const { trace } = page;
  const shown = shownOf(page);
  const pivots = shown.filter(({ event }) => event.event_type === "pivotal_token");
  const named = (id) => shown.find(({ event }) => event.event_id === id);
  const finding = named(eventId) ?? named(trace.deciding_event_id) ?? strongest(pivots) ?? strongest(shown);
  const selected = finding?.event.event_id;
  const hidden = page.findings.length - shown.length;
  const card = (exhibit) => exhibitCard(exhibit, { filtered: true, selected: finding?.event, onPick });
  const text = el(
    "section.card.written",
    el("h2.question", trace.query),
    el(
      "p.meta", outcome(trace.success, trace.outcome),
      el("span", trace.outcome ? `${trace.outcome}: ${trace.success == null ? "unknown" : trace.success ? "yes" : "no"}` : trace.answer == null ? "no answer found" : ["answer ", token(trace.answer)]),
      trace.finish_reason === "length" && el("span", `cut off at the token limit${trace.is_forced ? ", and made to answer" : ""}`),
      trace.source !== "sampled" && el("span", [trace.source, trace.source_id].filter(Boolean).join(" ")),
      trace.mean_token_prob != null && el("span", `the model writes its next token ${Math.round(100 * trace.mean_token_prob)}% of the time`),
      el("a", { href: address("runs", trace.run_id) }, `run ${shortId(trace.run_id)}`),
      el("span", `trace ${shortId(trace.trace_id)}`),
    ),
    partialWarning(trace.run_id),
    trace.is_unresolved
      ? warning("The search used up its rollouts here, so this trace may hold more than is marked.")
      : trace.verdict && el("p.verdict", `${trace.verdict}.`),
    traceText(page, shown.map(({ event }) => event), selected, onPick),
    note(page.findings.length ? legendOf(page) : "No finding is stored for it."),
    hidden && warning(`The filters hide ${countOf(hidden, "finding")}.`),
    disclosure("Prompt", () => el("pre", trace.prompt)),
  );
  return el("div.panes", el("div.pane", text, page.exhibits.map(card)), finding && findingView(page, finding));
}

function legendOf({ trace }) {
  if (trace.follows === "answer") return "Select a fork (shaded). ▲ raises and ▼ lowers the chance of its answer.";
  const ways = trace.outcome ? `▲ raises and ▼ lowers the chance of ${trace.outcome}.` : "▲ helps and ▼ hurts.";
  return `Select a pivot (filled), an anchor (underlined) or a span (shaded). ${ways}`;
}

function traceText({ trace, tokens }, events, selected, onPick) {
  const startsAt = (type) => new Map(
    events.filter((e) => e.event_type === type).map((e) => [e.token_start - trace.prompt_length, e]),
  );
  const [pivots, anchors] = [startsAt("pivotal_token"), startsAt("thought_anchor")];
  const button = (name, event, style, ...content) => el(
    name,
    {
      style, "data-focus": event.event_id, "aria-pressed": String(event.event_id === selected),
      title: `${NOUNS[event.event_type]}, Δ ${signed(deltaOf(event))}`, onclick: () => onPick(event.event_id),
    },
    content,
  );
  const text = el("p.text.generated");
  const width = (event) => event.token_end - event.token_start;
  const stretches = events.filter(isStretch).sort((a, b) => width(a) - width(b));
  let [sentence, anchor, shaded, shadedBy] = [null, null, null, null];
  tokens.forEach((piece, index) => {
    if (anchors.has(index)) {
      anchor = anchors.get(index);
      const colour = colourAt("thought_anchor", anchor.shade);
      sentence = el("span.sentence", { style: { borderColor: colour } });
      text.append(button("button.anchor", anchor, { borderColor: colour }, `${arrow(anchor.shade)} ${signed(anchor.prob_delta)}`), sentence);
    }
    let parent = sentence ?? text;
    const [at, pivot] = [index + trace.prompt_length, pivots.get(index)];
    for (const event of stretches.filter(({ token_start }) => token_start === at)) {
      const size = [arrow(event.shade), event.answer && `P(${event.answer.slice(0, 20)})`, signed(deltaOf(event))].filter(Boolean).join(" ");
      parent.append(button("button.anchor", event, { background: colourAt(event.event_type, event.shade) }, size));
    }
    // A stretch may begin or end inside a sentence, so it is shaded in pieces.
    const stretch = stretches.find((event) => event.token_start <= at && at < event.token_end);
    if (stretch && (stretch !== shadedBy || parent.lastChild !== shaded)) {
      const style = { background: colourAt(stretch.event_type, stretch.shade) };
      [shaded, shadedBy] = [el("span.stretch", { style, onclick: () => onPick(stretch.event_id) }), stretch];
      parent.append(shaded);
    }
    if (stretch && !pivot) parent = shaded;
    if (pivot) {
      const style = { background: colourAt("pivotal_token", pivot.shade) };
      parent.append(button("button.pivot", pivot, style, piece.replaceAll("\n", "↵") || "�", el("sup", arrow(pivot.shade))));
      parent.append("\n".repeat(piece.split("\n").length - 1));
    } else parent.append(piece);
    if (anchor && index + 1 >= anchor.token_end - trace.prompt_length) [sentence, anchor] = [null, null];
  });
  text.normalize();
  return text;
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
    el("h3", `${NOUNS[event.event_type]} `, token(label), el("small", `at token ${event.token_start}`)),
    effectSummary(event, page.trace.outcome),
    rolloutSides(finding, prefixOf, page.trace.outcome),
    chainList(finding),
  );
}
