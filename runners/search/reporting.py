"""A question's decisions and fixed batches, as events and the rows that stand behind them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.rollouts import Draw
from pts.runners.search.effects import Effects
from pts.runners.search.findings import Findings
from pts.runners.search.fitted import STILL_AT, Fitted
from pts.runners.search.forcing import rests_on_forcing
from pts.runners.search.outcomes import Candidate, Outcome
from pts.schema.events import CausalReasoningEvent, MeasuredEvent
from pts.schema.records import Conclusion, Decision, Record, Search, Sentence


def report(
    findings: Sequence[Findings], effects: Effects
) -> Iterator[Record | CausalReasoningEvent]:
    rollouts = effects.batches.rollouts
    spellings = _spellings(rollouts)
    for found in findings:
        trace, settings = found.trace, found.settings
        outcomes = [o for o in effects.outcomes if o.trace.trace_id == trace.trace_id]
        moves = [c.move for outcome in outcomes for c in outcome.candidates if c.is_finding]
        fitted = Fitted(trace, rollouts, settings.prob_threshold, moves)
        move_chance = fitted.move_chance(of_answers=settings.follows_answers)
        sentences = {s.token_start: s for s in effects.sentences if s.trace_id == trace.trace_id}
        events: dict[str, MeasuredEvent] = {}  # a sentence of one token forks at both scales
        for outcome in sorted(outcomes, key=lambda outcome: outcome.scale != "token"):
            for candidate in outcome.candidates:
                if event := _event(found, outcome, candidate, sentences, effects, spellings):
                    events.setdefault(event.event_id, event)
                yield _decision(found, outcome, candidate, event, effects)
        for outcome in outcomes:
            yield Search(
                run_id=trace.run_id,
                trace_id=trace.trace_id,
                granularity=outcome.scale,
                status=outcome.status,
                success=trace.success,
                rollouts=outcome.rollouts,
                expected_missed=outcome.expected_missed,
                canonical_answer=canonical_answer(trace.answer),
                conclusion=_conclusion(list(events.values()), move_chance),
                band=fitted.band,
                move_chance=move_chance,
            )
        yield from events.values()
        if any(rollout.success is not None for rollout in rollouts):
            yield fitted.success_curve()
        yield from fitted.answer_curves(spellings)
    yield from effects.sentences


def _conclusion(events: Sequence[MeasuredEvent], move_chance: float | None) -> Conclusion:
    if not all(event.is_set_aside for event in events):
        return "explained"
    is_still = not events and move_chance is not None and move_chance <= STILL_AT
    return "still" if is_still else "unresolved"


def _spellings(rollouts: Sequence[Draw]) -> dict[str, str]:
    """Return the commonest spelling of each canonical answer."""
    counts = Counter((r.canonical_answer or "", r.answer) for r in rollouts if r.answer)
    return dict(sorted(counts, key=lambda pair: (counts[pair], -len(pair[1]), pair)))


def _event(
    found: Findings,
    outcome: Outcome,
    candidate: Candidate,
    sentences: Mapping[int, Sentence],
    effects: Effects,
    spellings: Mapping[str, str],
) -> MeasuredEvent | None:
    if not candidate.is_finding:
        return None
    trace, batches, (start, end, sign, answer) = found.trace, effects.batches, candidate.move
    is_sentence = outcome.scale == "sentence" and not candidate.is_span
    sentence = sentences[trace.prompt_length + start] if is_sentence else None
    replaced = sentence if found.settings.replaces_sentences else None
    if not (effect := batches.effect(trace, start, end, replaced, answer)):
        return None
    event: MeasuredEvent
    if answer is not None:
        event = found.fork(effect, sign, answer, spellings.get(answer, answer))
    elif candidate.is_span:
        event = found.span(effect, sign)
    elif sentence:
        event = found.anchor(effect, sign, sentence, len(sentences))
    else:
        event = found.pivot(effect, sign)
    event.rests_on_forcing = rests_on_forcing(trace, candidate.move, batches.rollouts)
    return event


def _decision(
    found: Findings,
    outcome: Outcome,
    candidate: Candidate,
    event: MeasuredEvent | None,
    effects: Effects,
) -> Decision:
    trace, before, after = outcome.trace, None, None
    if candidate.is_finding:
        before, after = (effects.batches.at(trace, cut)[0].prefix_id for cut in candidate.move[:2])
    return Decision(
        run_id=trace.run_id,
        trace_id=trace.trace_id,
        granularity=outcome.scale,
        token_start=trace.prompt_length + candidate.start,
        token_end=trace.prompt_length + candidate.end,
        sign=candidate.sign,
        canonical_answer=candidate.answer,
        is_span=candidate.is_span,
        verdict=candidate.verdict,
        pairs=candidate.pairs,
        successes_with=candidate.successes_with,
        successes_without=candidate.successes_without,
        e_value=candidate.e_value,
        event_id=event.event_id if event else None,
        sentence_category=found.sentence_category(*candidate.move[:2]) if event else None,
        before_prefix_id=before,
        after_prefix_id=after,
    )
