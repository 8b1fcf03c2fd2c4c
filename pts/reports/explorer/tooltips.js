// What a chart says under the pointer: its fields in words, and its numbers rounded.

const FIELD_WORDS = {
  label: "text", query: "question", position: "token", prob: "chance",
  prob_low: "95% band from", prob_high: "95% band to", delta_low: "95% interval from", delta_high: "95% interval to",
  prob_delta: "change", answer_delta: "change", delta: "change", n_before: "rollouts before", n_after: "rollouts after",
  readout_score: "lens probability", readout_cosine: "lens cosine", readout_surprise: "standard deviations above usual",
  loop_index: "loop", wrong_denominator: "wrong before", right_denominator: "right before", placed: "traces with a place", kl: "KL",
};
const tooltipBox = document.body.appendChild(el("dl.tooltip", { hidden: true }));

function tooltipText(field, value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value.length > 200 ? `${value.slice(0, 200)}…` : value;
  if (/^delta|_delta$/.test(field)) return signed(value);
  if (/^prob/.test(field)) return fixed(value);
  return Number.isInteger(value) ? whole(value) : cellText(value);
}

// Vega gives the fields' names, with values that it has already turned to text.
function showTooltip(_, event, item, fields) {
  const known = Object.keys(fields ?? {}).filter((field) => item.datum[field] != null);
  tooltipBox.hidden = !known.length;
  if (!known.length) return;
  fill(tooltipBox, known.map((field) => [el("dt", FIELD_WORDS[field] ?? spaced(field)), el("dd", tooltipText(field, item.datum[field]))]));
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
  tooltipBox.style.left = "0";
  Object.assign(tooltipBox.style, {
    left: beside(event.clientX, tooltipBox.offsetWidth, innerWidth), top: beside(event.clientY, tooltipBox.offsetHeight, innerHeight),
  });
}
