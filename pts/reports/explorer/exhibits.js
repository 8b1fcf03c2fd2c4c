// Figures and tables, each with the SQL behind it.

const MOST_DATA_ROWS = 1000;
const CHOICES = { task_depth: ["Task depth", "All, pooled"], field: ["By your column", "None"] };
const charts = new Map(); // what each element shows, and its Vega view once it is drawn

function recordsOf(exhibit) {
  exhibit.records ??= exhibit.rows.map((row) =>
    Object.fromEntries(exhibit.columns.map((column, i) => [column, row[i]])),
  );
  return exhibit.records;
}

// An exhibit with variants has a picker, which moves all those of the same choice together.
function exhibitCard(exhibit, settings = {}) {
  const { choice, variants, key } = exhibit;
  if (!variants.length && !option(choice)) return figureOf(exhibit, settings);
  const valueOf = (variant) => String(variant.key[choice]);
  const chosen = option(choice) ? variants.find((variant) => valueOf(variant) === option(choice)) : exhibit;
  const [title, pooled] = CHOICES[choice];
  const options = [["", pooled], ...variants.map((variant) => [valueOf(variant), valueOf(variant)])];
  const id = ["choice", exhibit.name, key.model_id, key.condition].join("-");
  const control = el("form.filters", chooser(id, title, options, option(choice), (value) => setOption(choice, value, show)));
  const card = chosen ? figureOf(chosen, settings) : el("figure.card", el("h3", exhibit.title), notHere(spaced(choice), option(choice)));
  card.firstChild.after(control);
  return card;
}

// `onPick` hears of a click on an event, which otherwise opens it. `onDrawn` gets the chart and its view.
function figureOf(exhibit, { onPick, onDrawn, filtered }) {
  const { title, choice } = exhibit;
  const { run_id: runId, trace_id, study_id, source_event_id, [choice]: _, ...subject } = exhibit.key;
  const names = Object.values(subject).filter(Boolean);
  if (subject.readout_method) names.push(`run ${runName(runId)}`);
  const all = recordsOf(exhibit);
  const rows = filtered ? all.filter(passes) : all;
  const chart = exhibit.chart && rows.length && el("div.chart", { role: "img", "aria-label": title });
  const open = (row) => (location.hash = addressOfRow(row, runId));
  if (chart) {
    charts.set(chart, { exhibit, rows, onDrawn, onPick: onPick ?? open });
    requestAnimationFrame(() => draw(chart));
  }
  const data = () => el(
    "div",
    rows.length > MOST_DATA_ROWS && note(`The first ${whole(MOST_DATA_ROWS)} of ${whole(rows.length)} rows.`),
    onPick ? table(exhibit.columns, rows.slice(0, MOST_DATA_ROWS).map(Object.values)) : linkedTable(exhibit.columns, rows.slice(0, MOST_DATA_ROWS), runId),
  );
  const owner = [exhibit.name, runId, trace_id, study_id, source_event_id, names];
  return el(
    exhibit.chart ? "figure.card" : "figure.card.wide",
    { "data-exhibit": exhibit.name },
    el("h3", title, names.length && el("small", names.join(" · "))),
    subject.readout_method && partialWarning(runId),
    exhibit.chart ? chart : linkedTable(exhibit.columns, rows, runId),
    el("figcaption", exhibit.caption, chart && !onPick && exhibit.columns.includes("event_id") && " Select one to open it."),
    rows.length < all.length && warning(`The filters hide ${countOf(all.length - rows.length, "event")} here.`),
    el("div.behind", exhibit.sql && disclosure("SQL", owner, () => copyable(exhibit.sql)), chart && disclosure("Data", owner, data)),
  );
}

function linkedTable(columns, rows, runId) {
  const cell = (row, column) => ["trace_id", "event_id"].includes(column) && row[column]
    ? el("a.id", { href: addressOfRow(row, runId) }, shortId(row[column]))
    : row[column];
  return table(columns, rows.map((row) => columns.map((column) => cell(row, column))));
}

function copyable(sql) {
  const text = el("pre.sql", sql);
  const button = el("button.copy", "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(sql);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(text);
      button.textContent = "Selected: now copy it";
    }
  };
  return el("div", button, text);
}

let stressed; // the event that charts set apart

const signalsFor = (event) => ({ selected: event?.event_id ?? "", selected_at: event?.token_start ?? null });

function stress(event) {
  stressed = event;
  for (const { exhibit, drawn } of charts.values()) {
    const names = (DATA.charts[exhibit.chart].params ?? []).map(({ name }) => name);
    for (const [name, value] of Object.entries(signalsFor(event))) if (names.includes(name)) drawn?.signal(name, value).runAsync();
  }
}

const redrawCharts = () => [...charts.keys()].forEach(draw);

async function draw(node) {
  tooltipBox.hidden = true;
  for (const [old, { drawn }] of charts) if (!old.isConnected && charts.delete(old)) drawn?.finalize();
  const chart = charts.get(node);
  if (!chart) return;
  const { exhibit, rows, onPick, onDrawn } = chart;
  chart.drawn?.finalize();
  delete node.dataset.drawn;
  const spec = JSON.parse(JSON.stringify(DATA.charts[exhibit.chart]).replaceAll("P(success)", `P(${exhibit.outcome})`));
  const config = structuredClone(DATA.config);
  const { margin, band_step: step } = spec.usermeta;
  const width = Math.max(170, node.clientWidth - margin);
  Object.assign(config.view, { continuousWidth: width, discreteWidth: width });
  if (node.clientWidth < 480) [config.legend.gradientLength, config.axis.labelLimit] = [80, 140];
  const settings = { ...signalsFor(stressed), per_band: Math.max(2, Math.floor(width / step)) };
  for (const param of spec.params ?? []) param.value = settings[param.name];
  // Vega writes on the rows that it is given.
  const values = rows.map((row) => Object.fromEntries(
    Object.entries(row).map(([column, value]) => [column, typeof value === "string" ? oneLine(value) : value]),
  ));
  // `ast` interprets expressions, as the page allows no eval. Only errors are logged, since a layer
  // with no rows, such as that of anchors in a trace with none, would warn.
  const options = { actions: false, renderer: "svg", ast: true, logLevel: 1, tooltip: showTooltip };
  // The page must not jump while the chart is empty.
  node.style.minHeight = `${node.offsetHeight}px`;
  chart.drawn = (await vegaEmbed(node, { ...spec, config, data: { values } }, options)).view;
  node.style.minHeight = "";
  if (!node.isConnected) return;
  chart.drawn.addEventListener("click", (_, item) => item?.datum?.event_id && onPick(item.datum));
  onDrawn?.(node, chart.drawn);
  node.dataset.drawn = "";
}
