"""What is believed of each sentence against the rollouts that say something else in its place.

That difference is not a move of V: a likely sentence can differ greatly from its rare alternatives.
So each sentence is judged alone, under the prior of a curve that steps, and there are no spans.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pts.runners.search.beliefs import Belief, Outlook, Tests
from pts.runners.search.curve import CLEAR, Chain
from pts.runners.search.meanings import SAME_MEANING_COSINE, Meanings
from pts.runners.search.prior import ON_POLICY, STEPPING, Array, grid_of
from pts.runners.search.tree import Branch, Move, Step
from pts.schema.records import Trace

RAREST_ALTERNATIVES = 0.1
"""A sentence is not judged if a smaller share of rollouts replaces it."""
_ROLLOUTS_TO_TELL = 40


class ReplacementModel:
    def __init__(
        self, trace: Trace, steps: Sequence[Step], meanings: Meanings, *, threshold: float
    ) -> None:
        self._steps, self._trace, self._meanings = steps, trace, meanings
        self._threshold, self._index = threshold, {step[:2]: n for n, step in enumerate(steps)}
        self._counts = np.zeros((2, len(steps), 2))  # with it and without; failures and successes
        self._arrivals = np.zeros(len(steps))

    def add(self, branches: Sequence[Branch]) -> None:
        for index, step in enumerate(self._steps if branches else ()):
            self._arrivals[index] += sum(branch.passes(step.start) for branch in branches)
            for side, outcomes in enumerate(self.sides(Move(step.start, step.end, 1), branches)):
                self._counts[side, index] += outcomes.count(False), outcomes.count(True)

    def step_of(self, move: Move) -> Step | None:
        return self._steps[self._index[move[:2]]] if move[:2] in self._index else None

    def sides(self, move: Move, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        step = self._steps[self._index[move[:2]]]
        others = [branch.rollout for branch in branches if branch.avoids(step) and step.is_target]
        cosines = self._meanings.cosines(
            self._trace.text_between(step.start, step.end),
            self._meanings.next_sentences(others, start=step.start),
        )
        return (
            [branch.has(None) for branch in branches if branch.passes(step.end)],
            [r.has(None) for r, c in zip(others, cosines, strict=True) if c < SAME_MEANING_COSINE],
        )

    def other_share(self, move: Move) -> float:
        index = self._index[move[:2]]
        share = (self._counts[1, index].sum() + 1) / (self._arrivals[index] + 2)
        return max(float(share), RAREST_ALTERNATIVES)

    def scale(self, move: Move) -> float:
        return 1.0

    def fit(self, tested: Iterable[Move] = ()) -> "_Fit":
        grid, count = grid_of(ON_POLICY, self._threshold), len(self._steps)
        chain = Chain(grid, np.zeros(count), np.ones(count) / count)
        after, other = (grid.likelihood(counts) for counts in self._counts)
        joint = chain.prior[STEPPING] * (grid.usual[STEPPING] * after)[:, :, None] * other[:, None]
        joint /= joint.sum(axis=(1, 2), keepdims=True)
        are_rare = self._counts[1].sum(axis=1) < RAREST_ALTERNATIVES * self._arrivals
        joint[are_rare & (self._arrivals >= _ROLLOUTS_TO_TELL)] = 0
        chances = (chain.past(size * self._threshold, joint)[None] for size in (1, CLEAR))
        return _Fit(Belief([None], self._steps, *chances), self._counts.sum(axis=2))


@dataclass(frozen=True)
class _Fit:
    belief: Belief
    samples: Array
    """[2, steps]: with each sentence, and without."""

    def chance(self, move: Move) -> float:
        return float(self.belief.reaches[self.belief.place(move)])

    def outlook(self, tests: Tests, steps: Sequence[Move], doubts: Array) -> Outlook:
        return Outlook()

    def surest(self, tests: Tests) -> Move | None:
        return None

    def gains(self, doubts: Array, taken: Sequence[Move] | None) -> Array:
        """Favour the side of a doubtful sentence that has had fewer rollouts."""
        scarcity = 1 / (self.samples + 1)
        after, before = doubts[0].sum(axis=1) * scarcity / scarcity.sum(axis=0)
        gains: Array = np.append(before, 0) + np.append(0, after)
        return gains
