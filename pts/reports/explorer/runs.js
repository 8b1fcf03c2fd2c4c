// The overview of runs, and the pages about one run or one study.

const KIND_NOUNS = {
  pivotal_token: "pivot", thought_anchor: "anchor", decisive_span: "span", answer_fork: "fork",
  latent_metatoken: "metatoken",
  readout: "readout", transition: "transition", stored_earlier: "earlier event",
};
const LOOPED = ["heatmap", "single_answer_accuracy", "stop_summary"];

const exhibitsOf = (run) => DATA.exhibits.filter(({ key }) => key.run_id === run.run_id);
const loopedRuns = () => DATA.runs.filter((run) => exhibitsOf(run).some(({ name }) => LOOPED.includes(name)));
const placesOf = (run) => exhibitsOf(run).find(({ name }) => name === "places");
const placedRuns = () => DATA.runs.filter(placesOf);
const isSweep = (run) => exhibitsOf(run).some(({ name }) => name === "heatmap");
const runLink = (id) => el("a.id", { href: address(["runs", id]) }, runName(id));
const eventCounts = (run) => Object.entries(run.counts).map(([kind, n]) => countOf(n, KIND_NOUNS[kind])).join(", ");
const cards = (exhibits) => el("div.cards", exhibits.map((exhibit) => exhibitCard(exhibit)));
const tail = (name) => name && el("span", { title: name }, name.length > 38 ? `…${name.slice(-37)}` : name);

function runTable(runs) {
  return table(
    ["run", "status", "kind", "model", "data", "events", "source", "started"],
    runs.map((run) => [
      runLink(run.run_id), statusBadge(run.status), run.kind, tail(run.model_id), tail(run.dataset_id),
      el("span.counts", eventCounts(run) || "none"), run.source_run_id && runLink(run.source_run_id), run.started_at.slice(0, 16),
    ]),
  );
}

function runsPage([runId]) {
  const run = withId(DATA.runs, (other) => other.run_id, runId);
  if (run) return runView(run);
  const plain = DATA.runs.filter((other) => !other.study_id);
  const studyIds = [...new Set(DATA.runs.map((other) => other.study_id).filter(Boolean))];
  return [
    runId && notHere("run", runId),
    Object.values(DATA.subsets).map(warning),
    el(
      "section.card",
      el("h2", countOf(DATA.runs.length, "run"), el("small", "the latest first; times are UTC")),
      plain.length ? runTable(plain) : !studyIds.length && note("There is no run yet. pts run or pts import makes one."),
      studyIds.map((id) => {
        const fits = DATA.runs.filter((other) => other.study_id === id);
        const unfinished = fits.filter(({ status }) => status !== "complete").length;
        const title = `Study ${shortId(id)}: ${countOf(fits.length, "run")}, ${unfinished ? `${unfinished} unfinished` : "all complete"}`;
        return disclosure(title, id, () => runTable(fits));
      }),
    ),
  ];
}

function runView(run, { isBrief = false } = {}) {
  const { counts, settings, packages, error, run_number, status, run_id: id, ...manifest } = run;
  const facts = () => el(
    "div",
    el("dl.manifest", Object.entries({ run_id: id, ...manifest }).filter(([, value]) => value != null && String(value))
      .map(([name, value]) => [el("dt", name), el("dd", name === "source_run_id" ? runLink(value) : String(value))])),
    disclosure("Settings", id, () => el("pre", settings)),
    disclosure("Packages", id, () => el("pre", packages)),
  );
  const hasTraces = DATA.traces.some(({ trace }) => trace.run_id === id);
  const hasEvents = DATA.events.some(({ event }) => event.run_id === id);
  return [
    el(
      "section.card",
      el("h2", `Run ${runName(id)} `, statusBadge(status), el("small", eventCounts(run))),
      partialWarning(id),
      warning(error),
      counts.stored_earlier && note("Earlier events are those that another run had stored first."),
      hasTraces && el("p", el("a", { href: address(["traces"], { run: id }) }, "See its traces")),
      hasEvents && el("p", el("a", { href: address(["events"], { run: id }) }, "See its events")),
      isBrief ? disclosure("Provenance", id, facts) : facts(),
    ),
    warning(DATA.subsets.exhibits),
    warning(DATA.subsets.pages),
    cards(exhibitsOf(run)),
  ];
}

const picker = (title, options, chosen) =>
  el("form.filters", chooser("picker", title, options, chosen, (id) => go({ path: [view.path[0], id], options: {} })));

// A page about one of these runs, which is the `usual` one unless the address names another.
function pageOfRun(noun, runs, usual, build) {
  const [tab, runId] = view.path;
  const run = runId ? withId(runs, (other) => other.run_id, runId) : usual;
  const options = runs.map((r) => [r.run_id, [runName(r.run_id), r.model_id, r.dataset_id].filter(Boolean).join(" · ")]);
  if (run) settle([tab, run.run_id]);
  return [picker("Run", options, run?.run_id ?? runId), run ? build(run) : notHere(noun, runId)];
}

const loopedPage = () =>
  pageOfRun("looped run", loopedRuns(), loopedRuns().find(isSweep) ?? loopedRuns()[0], (run) => runView(run, { isBrief: true }));

const acrossPage = () =>
  pageOfRun("run with a decided trace", placedRuns(), placedRuns()[0], (run) => el("div.across", partialWarning(run.run_id), exhibitCard(placesOf(run))));

function studiesPage([studyId]) {
  const study = studyId ? withId(DATA.studies, (other) => other.study_id, studyId) : DATA.studies[0];
  const options = DATA.studies.map((s) => [s.study_id, `${shortId(s.study_id)} · ${s.name}`]);
  if (!study) return [picker("Study", options, studyId), notHere("study", studyId)];
  settle(["studies", study.study_id]);
  const [summary, ...failures] = study.reasons;
  return [
    picker("Study", options, study.study_id),
    warning(DATA.subsets.studies),
    el(
      "section.card",
      el("h2", { id: "verdict" }, study.verdict, el("small", study.name)),
      summary && el("div", { id: "reasons" }, el("p.headline", summary), el("ul", failures.map((text) => el("li", text)))),
      summary && study.warnings.length && el("h4", "Cautions, which are no part of the rule"),
      study.warnings.map(warning),
    ),
    cards(study.exhibits),
  ];
}
