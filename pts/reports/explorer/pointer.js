// Ties a trace's text to its curves: pointing at either marks the same token in both. A text that
// has to scroll follows the pointer, and the curves shade the part of it that is in sight.

function tie({ trace, tokens, exhibits }, text) {
  const nodes = [...text.querySelectorAll("[data-at]")];
  const points = exhibits.filter(({ name }) => name === "curve").flatMap(recordsOf).filter((row) => !row.event_type);
  const reading = el("p.reading");
  const curves = new Map();
  let pointed;

  // The plot's own pixels become those of the chart, which a narrow page may have shrunk.
  const frameOf = (chart, drawn) => {
    const [{ a, e, f }, box] = [chart.querySelector("svg > g").getScreenCTM(), chart.getBoundingClientRect()];
    const x = drawn.scale("x");
    return { leftOf: (at) => a * x(at) + e - box.left, tokenAt: (left) => x.invert((left - e) / a), top: f - box.top, height: a * drawn.height() };
  };
  const place = (name, from, to) => {
    for (const [chart, drawn] of curves) {
      const mark = chart.querySelector(name);
      if (!mark) continue; // it is being drawn again
      const { leftOf, top, height } = frameOf(chart, drawn);
      mark.hidden = from == null;
      for (const [side, size] of Object.entries({ top, height, left: leftOf(from), width: leftOf(to) - leftOf(from) })) mark.style[side] = `${size}px`;
    }
  };
  const pointAt = (at) => {
    pointed?.classList.remove("pointed");
    pointed = nodes[at - trace.prompt_length];
    pointed?.classList.add("pointed");
    place(".cursor", pointed && at, at);
    const point = points.findLast(({ position }) => position <= at);
    const chance = point && `: P(${trace.outcome ?? "success"}) is then ${fixed(point.prob)} (${fixed(point.prob_low)} to ${fixed(point.prob_high)})`;
    fill(reading, pointed && [`Token ${whole(at)} `, token(tokens[at - trace.prompt_length]), chance]);
  };
  const firstBelow = (y) => {
    let [low, high] = [0, nodes.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (nodes[middle].getBoundingClientRect().bottom > y) high = middle;
      else low = middle + 1;
    }
    return low + trace.prompt_length;
  };
  text.onscroll = () => {
    const { top, bottom } = text.getBoundingClientRect();
    place(".in-sight", ...(text.scrollHeight > text.clientHeight ? [firstBelow(top), firstBelow(bottom)] : []));
  };
  text.onpointerover = ({ target }) => pointAt(Number(target.closest("[data-at]")?.dataset.at));
  text.onpointerleave = ({ pointerType }) => pointerType === "touch" || pointAt(NaN);

  const onDrawn = (chart, drawn) => {
    curves.set(chart, drawn);
    chart.append(el("i.in-sight", { hidden: true }), el("i.cursor", { hidden: true }));
    chart.onpointermove = chart.onpointerdown = ({ clientX }) => {
      pointAt(Math.round(frameOf(chart, drawn).tokenAt(clientX)));
      revealIn(text, pointed);
    };
    chart.onpointerleave = text.onpointerleave;
    text.onscroll();
  };
  return { reading, onDrawn };
}
