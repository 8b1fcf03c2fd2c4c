// Shows the page that the address names.

function address(...parts) {
  return "#" + parts.filter(Boolean).map(encodeURIComponent).join("/");
}

const PAGES = [
  ["runs", "Runs", runsPage, true],
  ["traces", "Traces", tracesPage, DATA.traces.length],
  ["events", "Imported events", eventsPage, DATA.events.length],
  ["looped", "Looped", loopedPage, loopedRuns().length],
  ["studies", "Studies", studiesPage, DATA.studies.length],
].filter(([, , , hasContent]) => hasContent);

function show() {
  const [wanted, ...rest] = location.hash.slice(1).split("/").map((part) => new URLSearchParams(`x=${part}`).get("x"));
  const named = (name) => PAGES.find(([other]) => other === name);
  const [current, , build] = named(wanted) ?? named("traces") ?? PAGES[0];
  document.getElementById("top").replaceChildren(
    el("h1", "pts"),
    el("nav", PAGES.map(([name, title]) => el("a", { href: address(name), "aria-current": name === current && "page" }, title))),
    el("small", `${DATA.warehouse} · ${DATA.written}`),
  );
  document.getElementById("page").replaceChildren(el("div", build(rest)));
}

// A chart is drawn for one width. A phone's toolbar changes only the height.
let drawnWidth = innerWidth;
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  if (innerWidth !== drawnWidth) resizing = setTimeout(() => ((drawnWidth = innerWidth), show()), 200);
});
addEventListener("hashchange", () => (show(), scrollTo(0, 0)));
show();
