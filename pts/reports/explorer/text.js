// A trace's text, with its findings marked. Each token knows its position, and each mark its event.

function traceText({ trace, tokens }, events, onPick) {
  const pivots = new Map(events.filter((e) => e.event_type === "pivotal_token").map((e) => [e.token_start, e]));
  const starting = Map.groupBy(events, (event) => event.token_start);
  const button = (name, event, style, ...content) => el(
    name,
    { style, "data-focus": event.event_id, "data-event": event.event_id, title: `${NOUNS[event.event_type]}, Δ ${signed(deltaOf(event))}` },
    content,
  );
  const text = el("p.text.generated");
  text.onclick = ({ target }) => {
    const mark = target.closest("[data-event]");
    if (mark?.matches("button") || (mark && getSelection().isCollapsed)) onPick(mark.dataset.event);
  };
  const width = (event) => event.token_end - event.token_start;
  const stretches = events.filter(isStretch).sort((a, b) => width(a) - width(b));
  let [sentence, anchor, shaded, shadedBy] = [null, null, null, null];
  tokens.forEach((piece, index) => {
    const at = index + trace.prompt_length;
    const [here, pivot] = [starting.get(at) ?? [], pivots.get(at)];
    for (anchor of here.filter((event) => event.event_type === "thought_anchor")) {
      const style = { borderColor: colourAt("thought_anchor", anchor.shade) };
      sentence = el("span.sentence", { style, "data-event": anchor.event_id });
      text.append(button("button.anchor", anchor, style, `${arrow(anchor.shade)} ${signed(anchor.prob_delta)}`), sentence);
    }
    let parent = sentence ?? text;
    for (const event of here.filter(isStretch)) {
      const size = [arrow(event.shade), event.answer && `P(${event.answer.slice(0, 20)})`, signed(deltaOf(event))].filter(Boolean).join(" ");
      parent.append(button("button.anchor", event, { background: colourAt(event.event_type, event.shade) }, size));
    }
    // A stretch may begin or end inside a sentence, so it is shaded in pieces.
    const stretch = stretches.find((event) => event.token_start <= at && at < event.token_end);
    if (stretch && (stretch !== shadedBy || parent.lastChild !== shaded)) {
      const style = { background: colourAt(stretch.event_type, stretch.shade) };
      [shaded, shadedBy] = [el("span.stretch", { style, "data-event": stretch.event_id }), stretch];
      parent.append(shaded);
    }
    if (stretch && !pivot) parent = shaded;
    const written = pivot
      ? button("button.pivot", pivot, { background: colourAt("pivotal_token", pivot.shade) }, piece.replaceAll("\n", "↵") || "�", el("sup", arrow(pivot.shade)))
      : el("span", piece);
    written.dataset.at = at;
    parent.append(written);
    if (pivot) parent.append("\n".repeat(piece.split("\n").length - 1));
    if (anchor && at + 1 >= anchor.token_end) [sentence, anchor] = [null, null];
  });
  return text;
}
