// Shows the page that the address names.

const PAGES = [
  ["runs", "Runs", runsPage, true],
  ["traces", "Traces", tracesPage, DATA.traces.length],
  ["across", "Across traces", acrossPage, placedRuns().length],
  ["events", "Imported events", eventsPage, DATA.events.length],
  ["looped", "Looped", loopedPage, loopedRuns().length],
  ["studies", "Studies", studiesPage, DATA.studies.length],
];

function show() {
  const tabs = PAGES.filter(([, , , hasContent]) => hasContent);
  const [wanted, ...rest] = view.path;
  const [current, , build] = wanted ? tabs.find(([name]) => name === wanted) ?? [] : tabs.find(([name]) => name === "traces") ?? tabs[0];
  keepingFocus(() => {
    fill(
      document.getElementById("top"),
      el("h1", "pts"),
      el("nav", tabs.map(([name, title]) => el("a", { id: `tab-${name}`, href: address([name]), "aria-current": name === current && "page" }, title))),
      el("small", `${DATA.warehouse} · ${DATA.written}`),
    );
    const page = document.getElementById("page");
    // Charts are drawn a moment later, and the page must not jump meanwhile.
    page.style.minHeight = `${scrollY && scrollY + innerHeight}px`;
    stress(null);
    tooltipBox.hidden = true;
    fill(page, build ? build(rest) : notHere("page", wanted));
  });
}

// A chart is drawn for one width. A phone's toolbar changes only the height.
let drawnWidth = innerWidth;
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  if (innerWidth !== drawnWidth) resizing = setTimeout(() => ((drawnWidth = innerWidth), redrawCharts()), 200);
});
addEventListener("hashchange", () => {
  const [tab, subject] = view.path;
  readAddress();
  if (view.path[0] !== tab || view.path[1] !== subject) scrollTo(0, 0);
  show();
});
readAddress();
show();
