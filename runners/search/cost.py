"""A guess at the tokens that a question's search has yet to sample, after its first round.

That round shows roughly where each curve moves, and how long a rollout from there is. A finding
near the end costs far less than one near the start. The constants are rough means over Markov
chains, SmolLM2's answers and the curves of 8B models.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from operator import eq
from typing import TypeVar

from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Ask, Steps
from pts.runners.search.beliefs import expected
from pts.runners.search.curve_model import CurveModel
from pts.runners.search.estimates import can_move
from pts.runners.search.lengths import Lengths
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import Branch, branches, sentence_steps, token_steps
from pts.runners.settings import RunSettings
from pts.schema.records import Trace

_T = TypeVar("_T")

_ROLLOUTS_TO_CONFIRM = 60
_ROLLOUTS_FOR_A_HALVING = 12
_ROLLOUTS_FOR_SPANS = 1000  # of a question, however many traces it has
_STEPS_OF_A_DRIFT = 20
_FORCED_TOKENS = 10


def with_a_guess(
    search: Steps[_T], traces: Sequence[Trace], rollouts: Rollouts, settings: RunSettings
) -> Steps[_T]:
    """End the question's pilot once the search has the rollouts of its first round."""
    try:
        yield next(search)
        following = next(search)
    except StopIteration as end:
        yield Ask(expects=rollouts.tokens)
        found: _T = end.value
        return found
    yield Ask(expects=rollouts.tokens + expected_tokens(traces, rollouts.drawn, settings))
    yield following
    return (yield from search)


def expected_tokens(traces: Sequence[Trace], drawn: Sequence[Draw], settings: RunSettings) -> float:
    total = 0.0
    for number, trace in enumerate(traces):
        shared = max((_shared(trace, other) for other in traces[:number]), default=0)
        own = list(branches(trace, drawn))
        if shared < len(trace.generated_ids) and own:
            total += _of_a_trace(trace, own, shared, len(traces), settings)
    return total


def _shared(trace: Trace, other: Trace) -> int:
    return sum(takewhile(bool, map(eq, trace.generated_ids, other.generated_ids)))


def _of_a_trace(
    trace: Trace, own: Sequence[Branch], shared: int, traces: int, settings: RunSettings
) -> float:
    """Its first `shared` tokens are searched with an earlier one of the question's `traces`."""
    length_from = partial(Lengths(own).at, length=len(trace.generated_ids))
    counts, starts, threshold = list[float](), list[int](), settings.prob_threshold
    for scale in settings.effect_scales:
        steps = token_steps(trace) if scale == "token" else sentence_steps(trace)
        model = CurveModel(trace, steps, threshold=threshold, of_answers=settings.follows_answers)
        model.add(own)
        fit = model.fit()
        belief = fit.belief
        chances = (belief.reaches + belief.is_clear).sum(axis=2).max(axis=0) / 2
        movable = [
            (step, chance)
            for step, chance in zip(belief.steps, chances, strict=True)
            if step.end > shared and can_move(step.prob, threshold)
        ]
        halvings = math.log2(1 + sum(step.width for step, _ in movable))
        looking = _ROLLOUTS_FOR_A_HALVING * halvings / max(1, len(movable))
        finding = _ROLLOUTS_TO_CONFIRM + 2 * settings.num_samples
        starts += [step.start for step, _ in movable]
        counts += [looking + chance * finding for _, chance in movable]
        # A clear move that no step accounts for takes a span, if there are steps to drift over.
        drifts = max(0, fit.outlook({}, (), belief.is_clear).doubt - expected(belief.is_clear) / 2)
        spanning = drifts * min(1, len(steps) / _STEPS_OF_A_DRIFT) * _ROLLOUTS_FOR_SPANS / traces
        for step in (step for step in belief.steps if step.end > shared):
            starts.append(step.start)
            counts.append(spanning / len(belief.steps))
    allowed = min(1, settings.rollouts_per_trace / max(1, sum(counts)))
    total = allowed * float(length_from(starts) @ counts)
    sentences = [start for start, _ in sentence_spans(trace)]
    is_each_measured = (settings.measure_sentences, settings.search) != ("anchors", "adaptive")
    if "sentence" in settings.scales and is_each_measured:
        total += settings.num_samples * length_from(sentences).sum()
    return total + settings.forced_curve * len(sentences) * settings.num_samples * _FORCED_TOKENS
