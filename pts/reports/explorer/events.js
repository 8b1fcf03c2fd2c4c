// Events that have no trace, such as imported ones, each in its own context.

const EVENTS_AT_A_TIME = 50;

const windowsOf = (finding) => finding.exhibits.flatMap(recordsOf);

// Each order keeps the scales apart.
const ORDERS = {
  "": ["Largest first", (event) => -sizeOnScale(event)],
  rises: ["Largest rise first", (event) => -(event.shade ?? sizeOnScale(event))],
  falls: ["Largest fall first", (event) => event.shade ?? -sizeOnScale(event)],
  question: ["By question", (event) => event.query ?? ""],
};

function inOrder(findings, keyOf) {
  const kindOf = ({ event }) => Object.keys(THRESHOLDS).indexOf(scaleOf(event));
  const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
  return findings.toSorted((a, b) => kindOf(a) - kindOf(b) || compare(keyOf(a.event), keyOf(b.event)));
}

function hasEvent(finding) {
  const { event } = finding;
  finding.words ??= [event.event_id, event.query, (event.context ?? "") + event.label, ...windowsOf(finding).map((row) => row.label)]
    .join("\n").toLowerCase();
  return passes(event) && matchesSearch(finding.words) && isOfRun(event.run_id) && [event.event_type, ""].includes(option("kind"));
}

// The event that the address names comes first, whatever the order and the filters.
function eventsPage() {
  const list = el("div.events");
  const update = () => keepingFocus(() => {
    const [, eventId] = view.path;
    const named = withId(DATA.events, ({ event }) => event.event_id, eventId);
    const [order, keyOf] = ORDERS[Object.hasOwn(ORDERS, option("order")) ? option("order") : ""];
    const listed = inOrder(DATA.events.filter(hasEvent), keyOf);
    const count = Number(option("shown")) || EVENTS_AT_A_TIME;
    const showMore = () => go({ options: { ...view.options, shown: count + EVENTS_AT_A_TIME }, instead: true }, update);
    fill(
      list,
      named ? eventCard(named, true) : eventId && notHere("event", eventId),
      el("p.count", `${whole(listed.length)} of ${countOf(DATA.events.length, "event")} without a trace. ${order}, within each kind and scale.`),
      listed.slice(0, count).filter((finding) => finding !== named).map((finding) => eventCard(finding, false)),
      count < listed.length && el("button.more", { id: "more", onclick: showMore }, "Show more"),
    );
  });
  const events = DATA.events.flatMap((finding) => [finding.event, ...windowsOf(finding)]);
  const onFilter = () => (settle(["events"]), update());
  const bar = filterBar(events, DATA.events.map(({ event }) => event.run_id), onFilter);
  const kinds = Object.entries(NOUNS).filter(([kind]) => DATA.events.some(({ event }) => event.event_type === kind));
  bar.append(
    optionChooser("kind", "Kind", [["", "All"], ...kinds], onFilter),
    optionChooser("order", "Order", Object.entries(ORDERS).map(([value, [text]]) => [value, text]), onFilter),
  );
  update();
  return [bar, warning(DATA.subsets.events), list];
}

function eventCard(finding, isNamed) {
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
    { "aria-current": isNamed && "true" },
    el("h3.question", event.query),
    el(
      "p.meta",
      el("a", { href: address(["events", event.event_id], view.options) }, `${NOUNS[type]} ${shortId(event.event_id)}`),
      el("span", event.model_id),
      el("a", { href: address(["runs", event.run_id]) }, `run ${runName(event.run_id)}`),
      event.query && el("a", { href: address(["events"], { search: event.query.slice(0, 200) }) }, "all of this question"),
      event.run_status !== "complete" && statusBadge(event.run_status),
    ),
    el("p.text.generated", el("span.context", event.context), marked),
    event.is_ruled_out && warning("An audit ruled this pivot out: the token is too likely to move success that far."),
    isLatent
      ? el("p.meta", scaleOf(event) !== type && readoutChip(event), el("span", `${event.readout_method ?? "a lens"}, layer ${event.layer ?? "unknown"}`), el("span", categoryOf(event)), el("span", "a readout, not an effect"))
      : effectSummary(event),
    (finding.chains.length || finding.exhibits.length) && disclosure("Chains and metatokens", event.event_id, behind),
  );
}
