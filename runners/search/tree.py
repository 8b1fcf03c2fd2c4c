"""Where a question's rollouts stand on one of its traces.

A rollout that starts on a trace follows it for a while and then leaves it. It is a fair sample of
V, the chance of success, at every prefix on the way, because what a model writes after a prefix
does not depend on how it got there. It says nothing about prefixes before its start.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pts.runners.backend import Prefix
from pts.runners.rollouts import Draw
from pts.runners.search.sentences import sentence_spans
from pts.schema.records import Trace

_SAMPLES = ("search", "estimate")
"""The purposes of rollouts that run on as the sampler would have them."""


class Step(NamedTuple):
    """Generated tokens `start` up to `end`, and the chance that the sampler writes them."""

    start: int
    end: int
    prob: float
    is_target: bool = True
    """False for a step that V may move across, but that is not reported at this scale."""
    width: int = 1
    """How many steps were joined to make it."""


class Move(NamedTuple):
    """The claim that generated tokens `start` up to `end` move a chance one way."""

    start: int
    end: int
    sign: int
    answer: str | None = None
    """The answer whose chance it is, or None for success."""

    def contains(self, other: "Move") -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: "Move") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True, slots=True)
class Branch:
    """A rollout that samples V at the trace's prefixes of `start` to `reach` tokens."""

    start: int
    reach: int
    rollout: Draw

    @property
    def answer(self) -> str | None:
        return self.rollout.canonical_answer

    def has(self, answer: str | None) -> bool:
        return self.rollout.has(answer)

    def passes(self, length: int) -> bool:
        return self.start <= length <= self.reach

    def avoids(self, step: Step | Move) -> bool:
        """Say whether it came to the step and then wrote something else."""
        return self.start <= step.start <= self.reach < step.end


def branches(trace: Trace, rollouts: Iterable[Draw]) -> Iterator[Branch]:
    """Place the rollouts that start on the trace. The trace is no sample of its own path."""
    ids, probs = trace.generated_ids, trace.token_probs
    for rollout in rollouts:
        start = reach = rollout.prefix.length
        is_on_it = rollout.prefix.trace is ids or rollout.prefix.generated_ids == ids[:start]
        if (
            (start, rollout.seed) == (0, trace.seed)
            or rollout.purpose not in _SAMPLES
            or not is_on_it
        ):
            continue
        for token in rollout.token_ids[: len(ids) - start]:
            # A probability of 0 stands for an unknown one, so nothing is known to get past it.
            if token != ids[reach] or not probs[reach]:
                break
            reach += 1
        yield Branch(start, reach, rollout)


def tokens_on(traces: Iterable[Trace], rollout: Draw) -> int:
    """Return how many of a rollout's tokens follow any of the traces, which places it on each."""
    placed = (branch for trace in traces for branch in branches(trace, [rollout]))
    return max((branch.reach - branch.start for branch in placed), default=0)


def sentence_steps(trace: Trace) -> list[Step]:
    """Return the sentences, and then the stop token, at which the sampler had a choice."""
    length = trace.response_length
    spans = [*sentence_spans(trace), (length, len(trace.generated_ids))]
    steps = [Step(a, b, math.prod(trace.token_probs[a:b]), a < length) for a, b in spans]
    return [step for step in steps if step.prob < 1]


def token_steps(trace: Trace) -> list[Step]:
    """Return the tokens at which the sampler had a choice."""
    return [Step(i, i + 1, prob) for i, prob in enumerate(trace.token_probs) if prob < 1]


def pooled_prefix(trace: Trace, length: int) -> Prefix:
    """Return the shortest prefix that is sure to continue into the trace's first `length` tokens.

    Tokens that the sampler had no choice about change nothing, so both ends share their rollouts.
    """
    while length and trace.token_probs[length - 1] >= 1:
        length -= 1
    return Prefix(trace.generated_ids, length) if length else Prefix()
