"""What is believed of each sentence against the rollouts that say something else in its place.

That difference is not a move of V: a likely sentence can differ greatly from its rare alternatives.
So each sentence is judged alone, under the curve's prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pts.runners.search.curve import Array, Belief, CurveModel
from pts.runners.search.meanings import SAME_MEANING_COSINE, Meanings
from pts.runners.search.tree import Branch, Step
from pts.schema.records import Trace

RAREST_ALTERNATIVES = 0.1
"""A sentence is not judged if a smaller share of rollouts replaces it."""
_ROLLOUTS_TO_TELL = 40


class ReplacementModel:
    def __init__(
        self, trace: Trace, steps: Sequence[Step], meanings: Meanings, *, threshold: float
    ) -> None:
        self.steps, self._trace, self._meanings = steps, trace, meanings
        apart = [step._replace(prob=0.0) for step in steps]
        self._grid = CurveModel(apart, length=0, outcome=None, threshold=threshold)
        self._counts = np.zeros((2, len(steps), 2))  # with it and without; failures and successes
        self._arrivals = np.zeros(len(steps))

    def add(self, branches: Sequence[Branch]) -> None:
        for index, step in enumerate(self.steps):
            self._arrivals[index] += sum(branch.passes(step.start) for branch in branches)
            for side, outcomes in enumerate(self.sides(index, branches)):
                self._counts[side, index] += outcomes.count(False), outcomes.count(True)

    def sides(self, index: int, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        step = self.steps[index]
        others = [branch.rollout for branch in branches if branch.avoids(step) and step.is_target]
        cosines = self._meanings.cosines(
            self._trace.text_between(step.start, step.end),
            self._meanings.next_sentences(others, start=step.start),
        )
        return (
            [branch.success for branch in branches if branch.passes(step.end)],
            [
                bool(r.success)
                for r, c in zip(others, cosines, strict=True)
                if c < SAME_MEANING_COSINE
            ],
        )

    def other_share(self, index: int) -> float:
        share = (self._counts[1, index].sum() + 1) / (self._arrivals[index] + 2)
        return max(float(share), RAREST_ALTERNATIVES)

    def scale(self, index: int) -> float:
        return 1.0

    def fit(self) -> "_Fit":
        after, other = (self._grid.likelihood(counts) for counts in self._counts)
        joint = self._grid.prior * after[:, :, None] * other[:, None, :]
        joint /= joint.sum(axis=(1, 2), keepdims=True)
        are_rare = self._counts[1].sum(axis=1) < RAREST_ALTERNATIVES * self._arrivals
        joint[are_rare & (self._arrivals >= _ROLLOUTS_TO_TELL)] = 0
        chances = np.einsum("kdsaw,saw->ksd", self._grid.passing, joint)
        return _Fit(Belief(chances[0], chances[2]), self._counts.sum(axis=2))


@dataclass(frozen=True)
class _Fit:
    belief: Belief
    samples: Array
    """[2, steps]: with each sentence, and without."""

    def shrink(self) -> None:
        pass

    def gains(self, doubts: Array) -> Array:
        """Favour the side of a doubtful sentence that has had fewer rollouts."""
        after, before = doubts.sum(axis=1) / (self.samples + 1) / (1 / (self.samples + 1)).sum(0)
        gains: Array = np.append(before, 0) + np.append(0, after)
        return gains
