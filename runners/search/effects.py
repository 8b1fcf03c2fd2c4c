"""The token and sentence searches of one question, from its traces to the rows to store."""

from collections.abc import Sequence
from dataclasses import dataclass

from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search import adaptive, bisection
from pts.runners.search.adaptive import Budget, TraceSearch
from pts.runners.search.beliefs import Contrast
from pts.runners.search.curve_model import CurveModel
from pts.runners.search.estimates import can_move
from pts.runners.search.fixed_batches import Batches, resampled_sentences
from pts.runners.search.meanings import Meanings
from pts.runners.search.outcomes import Candidate, Outcome
from pts.runners.search.replacement import ReplacementModel
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import Step, pooled_prefix, sentence_steps, token_steps, tokens_on
from pts.runners.settings import RunSettings
from pts.schema.records import Sentence, Trace

_FEWEST_ALTERNATIVES = 5


@dataclass(frozen=True)
class Effects:
    outcomes: Sequence[Outcome]
    sentences: Sequence[Sentence]
    batches: Batches


def search_effects(
    traces: Sequence[Trace], rollouts: Rollouts, settings: RunSettings, meanings: Meanings | None
) -> Steps[Effects]:
    """Decide which steps matter, and then draw the fixed batches that give their sizes."""
    is_adaptive = settings.search == "adaptive"

    def needed(draw: Draw) -> int | None:
        is_read = settings.replaces_sentences or draw.purpose == settings.estimates_from
        return None if meanings and is_read else tokens_on(traces, draw)

    rollouts.forget(needed)
    outcomes = yield from (_adapt if is_adaptive else _bisect)(traces, rollouts, settings, meanings)
    wanted = [
        (o.trace, "span" if c.is_span else o.scale, c.start, c.end)
        for o in outcomes
        for c in o.candidates
        if c.is_finding
    ]
    with_sentences = traces if "sentence" in settings.scales else ()
    for trace in with_sentences:
        if settings.measure_sentences == "all":
            wanted += [(trace, "sentence", *span) for span in sentence_spans(trace)]
        elif not is_adaptive:
            wanted += [(trace, "sentence", s.start, s.end) for s in _movable(trace, settings)]
    ends = [pooled_prefix(trace, cut) for trace, _, *cuts in wanted for cut in cuts]
    yield from rollouts.draw(ends, settings.num_samples, settings.estimates_from)
    batches = Batches(rollouts.drawn, settings.estimates_from, settings.num_samples)
    measured = {(t.trace_id, start) for t, scale, start, _ in wanted if scale == "sentence"}
    sentences = [
        sentence
        for trace in with_sentences
        for sentence in resampled_sentences(trace, batches, meanings, measured=measured)
    ]
    if not is_adaptive:
        outcomes += [select_sentences(t, sentences, batches, settings) for t in with_sentences]
    return Effects(outcomes, sentences, batches)


def contrast_of(
    trace: Trace, scale: str, settings: RunSettings, meanings: Meanings | None
) -> Contrast:
    steps = token_steps(trace) if scale == "token" else sentence_steps(trace)
    if scale == "sentence" and settings.replaces_sentences:
        assert meanings is not None
        return ReplacementModel(trace, steps, meanings, threshold=settings.prob_threshold)
    of_answers = settings.follows_answers
    return CurveModel(trace, steps, threshold=settings.prob_threshold, of_answers=of_answers)


def select_sentences(
    trace: Trace, sentences: Sequence[Sentence], batches: Batches, settings: RunSettings
) -> Outcome:
    """Keep the sentences whose fixed batches differ by the threshold, with no further test."""
    own = {
        s.token_start - trace.prompt_length: s for s in sentences if s.trace_id == trace.trace_id
    }
    is_replaced = settings.replaces_sentences
    candidates, fewest = [], min(_FEWEST_ALTERNATIVES, settings.num_samples / 4)
    for step in _movable(trace, settings):
        effect = batches.effect(
            trace, step.start, step.end, own[step.start] if is_replaced else None
        )
        if effect and effect.before.samples >= fewest and effect.reaches(settings.prob_threshold):
            candidates.append(Candidate.selected(effect))
    return Outcome(trace=trace, scale="sentence", status="unchecked", candidates=candidates)


def _adapt(
    traces: Sequence[Trace], rollouts: Rollouts, settings: RunSettings, meanings: Meanings | None
) -> Steps[list[Outcome]]:
    searches = []
    for trace in traces:
        budget = Budget(settings.rollouts_per_trace)
        for scale in settings.effect_scales:
            searches.append(
                TraceSearch(trace, scale, contrast_of(trace, scale, settings, meanings), budget)
            )
    cost = 2 * settings.num_samples
    return (
        yield from adaptive.search_all(
            searches, rollouts, threshold=settings.prob_threshold, estimate_cost=cost
        )
    )


def _bisect(
    traces: Sequence[Trace], rollouts: Rollouts, settings: RunSettings, _: Meanings | None
) -> Steps[list[Outcome]]:
    if "token" not in settings.scales:
        return []
    found = yield from bisection.find_pivots(
        traces, rollouts, num_samples=settings.num_samples, threshold=settings.prob_threshold
    )
    return [
        Outcome(
            trace=trace,
            scale="token",
            status="unchecked",
            candidates=[Candidate.selected(effect) for effect in effects],
        )
        for trace, effects in zip(traces, found, strict=True)
    ]


def _movable(trace: Trace, settings: RunSettings) -> list[Step]:
    # A likely sentence can still differ greatly from its rare alternatives.
    floor = 0.0 if settings.replaces_sentences else settings.prob_threshold
    return [s for s in sentence_steps(trace) if s.is_target and can_move(s.prob, floor)]
