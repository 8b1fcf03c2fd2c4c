// The overview of runs, and the pages of one run and of one study.

const KIND_NOUNS = {
  pivotal_token: "pivot", thought_anchor: "anchor", decisive_span: "span", answer_fork: "fork",
  latent_metatoken: "metatoken",
  readout: "readout", transition: "transition", stored_earlier: "earlier event",
};
const LOOPED = ["heatmap", "single_answer_accuracy", "stop_summary"];

const exhibitsOf = (run) => DATA.exhibits.filter(({ key }) => key.run_id === run.run_id);
const loopedRuns = () => DATA.runs.filter((run) => exhibitsOf(run).some(({ name }) => LOOPED.includes(name)));
const isSweep = (run) => exhibitsOf(run).some(({ name }) => name === "heatmap");
const runLink = (id) => el("a.id", { href: address("runs", id) }, shortId(id));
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
    runId && warning(`${shortId(runId)} names no single run in this report.`),
    Object.values(DATA.subsets).map(warning),
    el(
      "section.card",
      el("h2", countOf(DATA.runs.length, "run"), el("small", "the latest first; times are UTC")),
      plain.length ? runTable(plain) : !studyIds.length && note("There is no run yet. pts run or pts import makes one."),
      studyIds.map((id) => {
        const fits = DATA.runs.filter((other) => other.study_id === id);
        const unfinished = fits.filter(({ status }) => status !== "complete").length;
        const title = `Study ${shortId(id)}: ${countOf(fits.length, "run")}, ${unfinished ? `${unfinished} unfinished` : "all complete"}`;
        return disclosure(title, () => runTable(fits));
      }),
    ),
  ];
}

function runView(run, { isBrief = false } = {}) {
  const { counts, settings, packages, error, run_number, status, run_id: id, ...manifest } = run;
  const facts = () => el(
    "div",
    el("dl.manifest", Object.entries({ run_id: id, ...manifest }).filter(([, value]) => value != null)
      .map(([name, value]) => [el("dt", name), el("dd", name === "source_run_id" ? runLink(value) : String(value))])),
    disclosure("Settings", () => el("pre", settings)),
    disclosure("Packages", () => el("pre", packages)),
  );
  const trace = DATA.traces.find((page) => page.trace.run_id === id)?.trace;
  return [
    el(
      "section.card",
      el("h2", `Run ${shortId(id)} `, statusBadge(status), el("small", eventCounts(run))),
      partialWarning(id),
      warning(error),
      counts.stored_earlier && note("Earlier events are those that another run had stored first."),
      trace && el("p", el("a", { href: address("traces", id, trace.trace_id) }, "See its traces")),
      isBrief ? disclosure("Provenance", facts) : facts(),
    ),
    warning(DATA.subsets.exhibits),
    warning(DATA.subsets.pages),
    cards(exhibitsOf(run)),
  ];
}

function picker(page, title, options, chosen) {
  const onchange = (event) => (location.hash = address(page, event.target.value));
  const select = el("select", { id: "picker", onchange }, options.map(([value, text]) => el("option", { value }, text)));
  select.value = chosen;
  return el("form.filters", el("label.search", el("span", title), select));
}

function loopedPage([runId]) {
  const runs = loopedRuns();
  const wanted = withId(runs, (other) => other.run_id, runId);
  const run = wanted ?? runs.find(isSweep) ?? runs[0];
  const options = runs.map((r) => [r.run_id, [shortId(r.run_id), r.model_id, r.dataset_id].filter(Boolean).join(" · ")]);
  return [picker("looped", "Run", options, run.run_id), !wanted && standIn("looped run", runId), runView(run, { isBrief: true })];
}

function studiesPage([studyId]) {
  const wanted = withId(DATA.studies, (other) => other.study_id, studyId);
  const study = wanted ?? DATA.studies[0];
  const options = DATA.studies.map((s) => [s.study_id, `${shortId(s.study_id)} · ${s.name}`]);
  return [
    picker("studies", "Study", options, study.study_id),
    !wanted && standIn("study", studyId),
    warning(DATA.subsets.studies),
    el("section.card", el("h2", { id: "verdict" }, study.verdict, el("small", study.name)), study.warnings.map(warning)),
    cards(study.exhibits),
  ];
}
