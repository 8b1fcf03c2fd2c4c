"""A trace's curves, of success or of its likeliest answers, as the rollouts come in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.search import prior
from pts.runners.search.beliefs import Belief
from pts.runners.search.blocks import Blocks
from pts.runners.search.curve import CLEAR, Chain, Curve
from pts.runners.search.curve_fit import CurveFit
from pts.runners.search.prior import grid_of
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import Branch, Move, Step
from pts.schema.records import Trace

MOST_ANSWERS = 5
"""So many are followed along a trace. Rarer ones are pooled."""

DRAWS = 400

_FIRST_BLOCKS = 32
_SPLIT_AT = 0.15  # a block's chance of a move by the threshold
_SPLIT_MOVE = 0.3  # or its expected move, in thresholds
_NEIGHBOURS, _FEWEST_AMONG_THEM = 20, 3


class Outcomes(NamedTuple):
    hits: np.ndarray
    """1 or 0, for each rollout."""
    own: bool | None
    """The trace's, if it has one."""


class CurveModel:
    def __init__(
        self,
        trace: Trace,
        steps: Sequence[Step],
        *,
        threshold: float,
        of_answers: bool = False,
        blocks: int = _FIRST_BLOCKS,
    ) -> None:
        self.trace, self.threshold, self._of_answers = trace, threshold, of_answers
        may_be_foreign = trace.source == "given" and not all(trace.token_probs)
        self.grid = grid_of(prior.OFF_POLICY if may_be_foreign else prior.ON_POLICY, threshold)
        breaks = (start for start, _ in sentence_spans(trace))
        self.blocks = Blocks(steps, breaks, blocks)
        self._ends = {step.start for step in steps}, {step.end for step in steps}
        self._branches: list[Branch] = []

    def add(self, branches: Iterable[Branch]) -> None:
        self._branches += branches

    def fit(self, tested: Iterable[Move] = ()) -> CurveFit:
        """Split the blocks that may hold much of a move, until none does."""
        tested = list(tested)
        self.blocks.cut_at(at for move in tested for at in move[:2])
        followed: list[str | None] = [None]
        if self._of_answers:
            # With no answer to follow, it follows one that no rollout gives.
            followed = [*self.answers(move.answer for move in tested)] or [""]
        outcomes = [self.outcomes(answer) for answer in followed]
        while True:
            steps, (chain, curves) = self.blocks.joined(), self.curves(outcomes)
            reaches = np.array([chain.past(self.threshold, curve.joint) for curve in curves])
            moves = np.abs(np.diff([curve.mean() for curve in curves])).max(axis=0)
            is_coarse = reaches.sum(axis=2).max(axis=0) > _SPLIT_AT
            is_coarse |= moves > _SPLIT_MOVE * self.threshold
            if not (coarse := [n for n in is_coarse.nonzero()[0] if steps[n].width > 1]):
                break
            self.blocks.split(coarse)
        clear = np.array([chain.past(CLEAR * self.threshold, curve.joint) for curve in curves])
        rng = np.random.default_rng(len(self._branches))
        draws = [curve.draw(DRAWS, rng) for curve in curves]
        belief = Belief(followed, steps, reaches, clear)
        return CurveFit(belief, draws, self.blocks.steps_before, self.threshold)

    def answers(self, wanted: Iterable[str | None] = ()) -> list[str]:
        """Return its own, those wanted, and any that is common in some part of the trace."""
        given = [branch.answer for branch in sorted(self._branches, key=lambda b: b.reach)]
        peaks: Counter[str | None] = Counter()
        for start in range(0, len(given), _NEIGHBOURS // 2):
            peaks |= Counter(given[start : start + _NEIGHBOURS])
        del peaks[None]
        common = [answer for answer, n in peaks.most_common() if n >= _FEWEST_AMONG_THEM]
        common = common or [answer for answer, _ in peaks.most_common(1)]
        kept = dict.fromkeys(filter(None, [canonical_answer(self.trace.answer), *wanted]))
        ranked = kept | dict.fromkeys(filter(None, common))
        return [*ranked][: max(MOST_ANSWERS, len(kept))]

    def outcomes(self, answer: str | None) -> Outcomes:
        """Of an answer, or of success for None. A forced answer is only one more draw."""
        trace, own = self.trace, self.trace.success
        if answer is not None:
            has_ended = trace.finish_reason == "stop" or trace.answer is not None
            own = canonical_answer(trace.answer) == answer if has_ended else None
        hits = np.array([branch.has(answer) for branch in self._branches], int)
        return Outcomes(hits, None if trace.is_forced else own)

    def curves(self, outcomes: Sequence[Outcomes]) -> tuple[Chain, list[Curve]]:
        steps, length = self.blocks.joined(), len(self.trace.generated_ids)
        chain = Chain(self.grid, np.array([step.prob for step in steps]), self.blocks.times)
        firsts, ends = np.array([*(step[:2] for step in steps), (length, length + 1)]).T
        starts, reaches = np.array([(b.start, b.reach) for b in self._branches]).reshape(-1, 2).T
        left_at = firsts.searchsorted(reaches, "right") - 1
        is_counted = (left_at >= 0) & (starts <= firsts[left_at]) & (reaches < ends[left_at])
        curves = []
        for hits, own in outcomes:
            counts = np.zeros((len(firsts), 2))
            np.add.at(counts, (left_at, hits), is_counted)
            curves.append(Curve(chain, counts, own))
        return chain, curves

    def step_of(self, move: Move) -> Step | None:
        is_aligned = move.start in self._ends[0] and move.end in self._ends[1]
        return self.blocks.between(move.start, move.end) if is_aligned else None

    def sides(self, move: Move, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        return (
            [branch.has(move.answer) for branch in branches if branch.passes(move.end)],
            [branch.has(move.answer) for branch in branches if branch.avoids(move)],
        )

    def other_share(self, move: Move) -> float:
        return 1 - self.blocks.between(move.start, move.end).prob

    scale = other_share
