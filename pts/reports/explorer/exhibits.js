// Figures and tables, each with the SQL behind it.

const MOST_DATA_ROWS = 1000;
const views = new Map(); // by the element that each is drawn in

function recordsOf(exhibit) {
  exhibit.records ??= exhibit.rows.map((row) =>
    Object.fromEntries(exhibit.columns.map((column, i) => [column, row[i]])),
  );
  return exhibit.records;
}

// `selected` is an event to stress, and `onPick` hears of a click on one.
function exhibitCard(exhibit, { selected, onPick, filtered } = {}) {
  const { title } = exhibit;
  const { run_id: runId, trace_id, study_id, source_event_id, ...subject } = exhibit.key;
  const names = Object.values(subject).filter(Boolean);
  if (subject.readout_method) names.push(`run ${shortId(runId)}`);
  const all = recordsOf(exhibit);
  const rows = filtered ? all.filter(passes) : all;
  const chart = exhibit.chart && rows.length && el("div.chart", { role: "img", "aria-label": title });
  if (chart) requestAnimationFrame(() => draw(chart, exhibit, rows, selected, onPick));
  const data = () => el(
    "div",
    rows.length > MOST_DATA_ROWS && note(`The first ${whole(MOST_DATA_ROWS)} of ${whole(rows.length)} rows.`),
    table(exhibit.columns, rows.slice(0, MOST_DATA_ROWS).map(Object.values)),
  );
  return el(
    exhibit.chart ? "figure.card" : "figure.card.wide",
    { "data-exhibit": exhibit.name },
    el("h3", title, names.length && el("small", names.join(" · "))),
    subject.readout_method && partialWarning(runId),
    exhibit.chart ? chart : table(exhibit.columns, exhibit.rows),
    el("figcaption", exhibit.caption),
    rows.length < all.length && warning(`The filters hide ${countOf(all.length - rows.length, "event")} here.`),
    el(
      "div.behind",
      exhibit.sql && disclosure("SQL", () => el("pre.sql", exhibit.sql)),
      chart && disclosure("Data", data),
    ),
  );
}

async function draw(node, exhibit, rows, selected, onPick) {
  for (const [old, view] of views) {
    if (!old.isConnected && views.delete(old)) view.finalize();
  }
  if (!node.isConnected) return;
  const spec = JSON.parse(JSON.stringify(DATA.charts[exhibit.chart]).replaceAll("P(success)", `P(${exhibit.outcome})`));
  const config = structuredClone(DATA.config);
  const { margin, band_step: step } = spec.usermeta;
  const width = Math.max(170, node.clientWidth - margin);
  Object.assign(config.view, { continuousWidth: width, discreteWidth: width });
  if (node.clientWidth < 480) [config.legend.gradientLength, config.axis.labelLimit] = [80, 140];
  const settings = {
    selected: selected?.event_id ?? "",
    selected_at: selected?.token_start ?? null,
    per_band: Math.max(2, Math.floor(width / step)),
  };
  for (const param of spec.params ?? []) param.value = settings[param.name];
  // Vega writes on the rows that it is given.
  const values = rows.map((row) => Object.fromEntries(
    Object.entries(row).map(([column, value]) => [column, typeof value === "string" ? oneLine(value) : value]),
  ));
  // `ast` interprets expressions, as the page allows no eval. Only errors are logged, since a layer
  // with no rows, such as that of anchors in a trace with none, would warn.
  const options = { actions: false, renderer: "svg", ast: true, logLevel: 1 };
  const { view } = await vegaEmbed(node, { ...spec, config, data: { values } }, options);
  views.set(node, view);
  view.addEventListener("click", (_, item) => item?.datum?.event_id && onPick?.(item.datum.event_id));
  node.dataset.drawn = "";
}
