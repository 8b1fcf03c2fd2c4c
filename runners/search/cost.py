"""A guess at the tokens that a question's search has yet to sample, after its first round.

That round shows roughly where each curve moves, and how long a rollout from there is. A finding
near the end costs far less than one near the start. The constants are rough means over Markov
chains and SmolLM2's answers.
"""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import eq
from typing import TypeVar

import numpy as np

from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Ask, Steps
from pts.runners.search.curve import Array, curve_model
from pts.runners.search.estimates import can_move
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import Branch, branches, sentence_steps, token_steps
from pts.runners.settings import RunSettings
from pts.schema.records import Trace

_T = TypeVar("_T")

_ROLLOUTS_TO_CONFIRM = 60
_ROLLOUTS_FOR_A_HALVING = 12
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
            total += _of_a_trace(trace, own, shared, settings)
    return total


def _shared(trace: Trace, other: Trace) -> int:
    return sum(takewhile(bool, map(eq, trace.generated_ids, other.generated_ids)))


def _of_a_trace(trace: Trace, own: Sequence[Branch], shared: int, settings: RunSettings) -> float:
    """Its first `shared` tokens are searched with an earlier trace."""
    length_from, counts, starts = _lengths(trace, own), list[float](), list[int]()
    for scale in settings.effect_scales:
        steps = token_steps(trace) if scale == "token" else sentence_steps(trace)
        model = curve_model(trace, steps, threshold=settings.prob_threshold)
        model.add(own)
        belief = model.fit().belief
        chances = (belief.reaches + belief.is_clear).sum(axis=1) / 2
        movable = [
            (step.start, chance)
            for step, chance in zip(steps, chances, strict=True)
            if step.end > shared and can_move(step.prob, settings.prob_threshold)
        ]
        looking = _ROLLOUTS_FOR_A_HALVING * math.log2(1 + len(movable)) / max(1, len(movable))
        finding = _ROLLOUTS_TO_CONFIRM + 2 * settings.num_samples
        starts += [start for start, _ in movable]
        counts += [looking + chance * finding for _, chance in movable]
    allowed = min(1, settings.rollouts_per_trace / max(1, sum(counts)))
    total = allowed * float(length_from(starts) @ counts)
    sentences = [start for start, _ in sentence_spans(trace)]
    is_each_measured = (settings.measure_sentences, settings.search) != ("anchors", "adaptive")
    if "sentence" in settings.scales and is_each_measured:
        total += settings.num_samples * length_from(sentences).sum()
    return total + settings.forced_curve * len(sentences) * settings.num_samples * _FORCED_TOKENS


def _lengths(trace: Trace, own: Sequence[Branch]) -> Callable[[Sequence[int]], Array]:
    """Return the mean tokens of a rollout, by where on the trace it starts."""
    starts, groups = np.unique([branch.start for branch in own], return_inverse=True)
    means = np.bincount(groups, [branch.rollout.length for branch in own]) / np.bincount(groups)
    end = len(trace.generated_ids) + 1
    return lambda places: np.interp(places, [*starts, end], [*means, 0])
