// Events that have no trace, such as imported ones, each in its own context.

const EVENTS_AT_A_TIME = 50;

const windowsOf = (finding) => finding.exhibits.flatMap(recordsOf);

function eventsPage() {
  const list = el("div.events");
  const isShown = (finding) => {
    const { event } = finding;
    finding.words ??= [event.event_id, event.query, (event.context ?? "") + event.label, ...windowsOf(finding).map((row) => row.label)]
      .join("\n").toLowerCase();
    return passes(event) && matchesSearch(finding.words) && (!filter.run || event.run_id === filter.run);
  };
  const update = () => {
    const waiting = DATA.events.filter(isShown);
    const more = el("button.more", "Show more");
    more.onclick = () => {
      more.before(...waiting.splice(0, EVENTS_AT_A_TIME).map(eventCard));
      more.hidden = !waiting.length;
    };
    list.replaceChildren(el("p.count", `${whole(waiting.length)} of ${countOf(DATA.events.length, "event")} without a trace`), more);
    more.click();
  };
  const events = DATA.events.flatMap((finding) => [finding.event, ...windowsOf(finding)]);
  const bar = filterBar(events, DATA.events.map(({ event }) => event.run_id), update);
  update();
  return [bar, warning(DATA.subsets.events), list];
}

function eventCard(finding) {
  const { event } = finding;
  const type = event.event_type;
  const isLatent = type === "latent_metatoken";
  const colour = !isLatent && deltaOf(event) != null ? colourAt(type, event.shade) : "#eee";
  const marked = {
    pivotal_token: () => el("mark.pivot", { style: { background: colour } }, event.label.replaceAll("\n", "↵")),
    thought_anchor: () => [/\S$/.test(event.context ?? "") && /^\S/.test(event.label) && " ", el("span.sentence", { style: { borderColor: colour } }, event.label)],
    latent_metatoken: () => [el("small", " ⇢ "), token(event.label)],
  }[type]?.() ?? el("span.stretch", { style: { background: colour } }, event.label);
  const behind = () => el("div", chainList(finding), finding.exhibits.map((grid) => exhibitCard(grid, { filtered: true })));
  return el(
    "section.card.event",
    el("h3.question", event.query),
    el("p.meta", el("span", NOUNS[type]), el("span", event.model_id), el("span", `run ${shortId(event.run_id)}`), event.run_status !== "complete" && statusBadge(event.run_status)),
    el("p.text.generated", el("span.context", event.context), marked),
    event.is_ruled_out && warning("An audit ruled this pivot out: the token is too likely to move success that far."),
    isLatent
      ? el("p.meta", scaleOf(event) !== type && readoutChip(event), el("span", `${event.readout_method ?? "a lens"}, layer ${event.layer ?? "unknown"}`), el("span", categoryOf(event)), el("span", "a readout, not an effect"))
      : effectSummary(event),
    (finding.chains.length || finding.exhibits.length) && disclosure("Chains and metatokens", behind),
  );
}
