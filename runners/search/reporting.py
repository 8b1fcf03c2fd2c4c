"""A question's decisions and fixed batches, as events and the rows that stand behind them."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pts.runners.rollouts import Draw
from pts.runners.search.curve import curve_model
from pts.runners.search.effects import Effects
from pts.runners.search.findings import Findings
from pts.runners.search.forcing import rests_on_forcing
from pts.runners.search.outcomes import Candidate, Outcome
from pts.runners.search.tree import branches, token_steps
from pts.schema.events import CausalReasoningEvent, EmittedEvent
from pts.schema.records import Decision, Record, Search, Sentence, SuccessCurve, Trace


def report(
    findings: Sequence[Findings], effects: Effects
) -> Iterator[Record | CausalReasoningEvent]:
    by_id = {found.trace.trace_id: found for found in findings}
    sentences: dict[str, dict[int, Sentence]] = {trace_id: {} for trace_id in by_id}
    for sentence in effects.sentences:
        sentences[sentence.trace_id][sentence.token_start] = sentence
    for outcome in sorted(effects.outcomes, key=lambda outcome: outcome.scale != "token"):
        trace_id = outcome.trace.trace_id
        for candidate in outcome.candidates:
            yield from _decided(by_id[trace_id], outcome, candidate, sentences[trace_id], effects)
        yield Search(
            run_id=outcome.trace.run_id,
            trace_id=trace_id,
            granularity=outcome.scale,
            status=outcome.status,
            success=outcome.trace.success,
            rollouts=outcome.rollouts,
            expected_missed=outcome.expected_missed,
        )
    yield from effects.sentences
    for found in findings:
        yield success_curve(found.trace, effects.batches.rollouts, found.settings.prob_threshold)


def success_curve(trace: Trace, rollouts: Sequence[Draw], threshold: float) -> SuccessCurve:
    """Fit the curve over the trace's tokens to every rollout, and count those at each prefix."""
    steps, placed = token_steps(trace), list(branches(trace, rollouts))
    model = curve_model(trace, steps, threshold=threshold)
    model.add(placed)
    curve, length = model.fit(), len(trace.generated_ids)
    starts = [step.start for step in steps]
    boundary = [bisect_left(starts, generated) for generated in range(length + 1)]
    changes = np.zeros((length + 2, 2), int)
    for branch in placed:
        changes[branch.start] += 1, branch.success
        changes[branch.reach + 1] -= 1, branch.success
    samples, successes = changes.cumsum(axis=0)[:-1].T.tolist()
    probs, (lows, highs) = curve.mean(), curve.band()
    return SuccessCurve(
        run_id=trace.run_id,
        trace_id=trace.trace_id,
        probs=tuple(probs[boundary].tolist()),
        lows=tuple(lows[boundary].tolist()),
        highs=tuple(highs[boundary].tolist()),
        samples=tuple(samples),
        successes=tuple(successes),
    )


def _decided(
    found: Findings,
    outcome: Outcome,
    candidate: Candidate,
    sentences: Mapping[int, Sentence],
    effects: Effects,
) -> Iterator[Decision | EmittedEvent]:
    trace, batches, (start, end) = found.trace, effects.batches, (candidate.start, candidate.end)
    sentence = sentences[trace.prompt_length + start] if outcome.scale == "sentence" else None
    event: EmittedEvent | None = None
    before = after = None
    if candidate.is_finding:
        is_replaced = found.settings.replaces_sentences
        before, after = (batches.at(trace, cut)[0].prefix_id for cut in (start, end))
        if effect := batches.effect(trace, start, end, sentence if is_replaced else None):
            event = (
                found.anchor(effect, candidate.sign, sentence, len(sentences))
                if sentence
                else found.pivot(effect, candidate.sign)
            )
            event.rests_on_forcing = rests_on_forcing(trace, start, end, batches.rollouts)
            yield event
    yield Decision(
        run_id=trace.run_id,
        trace_id=trace.trace_id,
        granularity=outcome.scale,
        token_start=trace.prompt_length + start,
        token_end=trace.prompt_length + end,
        sign=candidate.sign,
        verdict=candidate.verdict,
        pairs=candidate.pairs,
        successes_with=candidate.successes_with,
        successes_without=candidate.successes_without,
        e_value=candidate.e_value,
        event_id=event.event_id if event else None,
        before_prefix_id=before,
        after_prefix_id=after,
    )
