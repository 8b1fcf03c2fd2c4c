// One finding or fork: its effect, the rollouts on each side, and the chains through it.

const NOUNS = {
  pivotal_token: "Pivotal token", thought_anchor: "Thought anchor", decisive_span: "Decisive span",
  answer_fork: "Answer fork", latent_metatoken: "Metatoken",
};

// Each is on its own kind's scale. A trace has findings or forks, and never both.
const deltaOf = (event) => event.prob_delta ?? event.answer_delta;
const sizeOf = (event) => event.effect_size ?? event.fork_size;
const isStretch = (event) => ["decisive_span", "answer_fork"].includes(event.event_type);

// The colour and the arrow follow `shade`, which is on the side that the search confirmed.
function deltaChip(type, delta, shade) {
  if (delta == null) return el("span.chip", "not measured");
  const colour = colourAt(type, shade);
  const style = type === "thought_anchor" ? { boxShadow: `inset 0 -3px ${colour}` } : { background: colour };
  return el("span.chip", { style }, `${arrow(shade)} ${signed(delta)}`);
}

function readoutChip(row) {
  const scale = scaleOf(row);
  const style = { background: colourAt(scale, row[scale]), color: row[scale] > 0.68 ? "white" : "" };
  return el("span.chip", { style }, `${THRESHOLDS[scale].toLowerCase()} ${row[scale] > 0 && row[scale] < 0.005 ? "< 0.01" : fixed(row[scale])}`);
}

// Here and below, `name` is that of an outcome which is not a right answer.
function effectSummary(event, name) {
  const hasInterval = event.delta_low != null && event.delta_high != null;
  const at = (x) => `${50 + 50 * x}%`;
  const rate = (p, n) => (p == null ? "–" : fixed(p)) + (n == null ? "" : ` (n = ${n})`);
  const facts = [
    [`Δ P(${event.answer ?? name ?? "success"})`, deltaChip(event.event_type, deltaOf(event), event.shade)],
    ["95% interval", hasInterval ? `[${signed(event.delta_low)}, ${signed(event.delta_high)}]` : "not recorded"],
    [event.intervention_type === "replace_sentence" ? "With another" : "Before", rate(event.prob_before ?? event.answer_before, event.n_before)],
    ["After", rate(event.prob_after ?? event.answer_after, event.n_after)],
    event.token_prob != null && ["Token's own chance", cellText(Number(event.token_prob.toPrecision(3)))],
    (event.forced_before > 0 || event.forced_after > 0) && ["Forced", [event.forced_before, event.forced_after].map((share) => `${Math.round(100 * share)}%`).join(" → ")],
    event.part != null && ["In the", event.part],
    ["Category", categoryOf(event)],
  ];
  return [
    event.is_contradicted && warning(`It was confirmed to ${event.shade > 0 ? "raise" : "lower"} the chance, which this estimate contradicts. It is neither ranked nor exported.`),
    event.rests_on_forcing && warning("It may only show that answers were cut off and forced. It is neither ranked nor exported."),
    el("dl.facts", facts.filter(Boolean).map(([name, value]) => el("div", el("dt", name), el("dd", value)))),
    hasInterval && el(
      "div.interval",
      { "aria-hidden": true },
      el("i.span", { style: { left: at(event.delta_low), right: at(-event.delta_high) } }),
      el("i.dot", { style: { left: at(deltaOf(event)) } }),
      ["−1", "0", "+1"].map((tick) => el("span", tick)),
    ),
  ];
}

const outcome = (success, name) => name && success != null
  ? el("span.outcome", { title: success ? name : `no ${name}` }, success ? "●" : "○")
  : el("span.outcome", { "data-success": String(success) }, success == null ? "?" : success ? "✓" : "✗");

// `prefixOf` gives the text that a rollout of this prefix length went on from.
function rolloutSides({ event, sides }, prefixOf, outcomeName) {
  if (!sides.length) return null;
  const name = event.answer ?? outcomeName;
  const titles = {
    before: event.intervention_type === "replace_sentence" ? "With another sentence" : "From before it",
    after: "From after it",
  };
  const column = (side) => el(
    "section.side",
    { "data-side": side.side },
    el("h4", titles[side.side], el("small", `${side.successes} of ${side.rollouts} ${name ? `with ${name}` : "right"}`)),
    !outcomeName && el("p.answers", "Answers: ", side.answers.map(({ answer, success, rollouts }) =>
      el("span.answer", outcome(success, name), answer == null ? el("em", "none") : token(answer.slice(0, 40)), ` ×${rollouts}`),
    )),
    side.examples.map(({ text, success, finish_reason, forced_text }) => el(
      "p.rollout",
      outcome(success, name),
      el("span.text", el("span.context", prefixOf(side.prefix_length)), text, finish_reason === "length" && el("em", " (cut off)", forced_text)),
    )),
  );
  return [el("div.sides", sides.map(column)), note(`${outcomeName ? "The" : "The four commonest answers, and the"} first two rollouts of each outcome. The effect_rollouts view has them all.`)];
}

function chainList({ event, chains }) {
  if (isStretch(event)) return null;
  if (!chains.length) return note("No chain runs through it. pts enrich and pts link look for them.");
  const steps = (chain) => [
    chain.latent_label != null && el(
      "span.step", token(chain.latent_label), readoutChip(chain),
      el("small", `${chain.readout_method}, layer ${chain.layer}`, chain.lead != null && `, ${chain.lead} before`),
    ),
    chain.token_label != null && el("span.step", token(chain.token_label), deltaChip("pivotal_token", chain.token_prob_delta, chain.token_shade)),
    chain.sentence_label != null && el("span.step", token(chain.sentence_label), deltaChip("thought_anchor", chain.sentence_prob_delta, chain.sentence_shade)),
  ].filter(Boolean);
  const shown = chains.filter((chain) => reaches(scaleOf(chain), chain.readout_cosine ?? chain.readout_score)
    && reaches("pivotal_token", chain.token_prob_delta && Math.abs(chain.token_prob_delta))
    && reaches("thought_anchor", chain.sentence_prob_delta && Math.abs(chain.sentence_prob_delta)));
  const isOneRun = chains.every((chain) => chain.run_id === chains[0].run_id);
  return [
    el("h4", "Latent → token → sentence"),
    el("ul.chains", shown.map((chain) => el("li", steps(chain), !isOneRun && el("small", `run ${runName(chain.run_id)}`)))),
    shown.length < chains.length && warning(`The filters hide ${countOf(chains.length - shown.length, "chain")}.`),
    note(`This report holds ${chains.length} of ${whole(chains[0].total)} in the chains view: whole chains and those read 2 or more tokens before come first, then the strongest links. A lens probability is the weight that a hidden state gives a word, and no p-value. A link is a heuristic, not an effect.`),
  ];
}
