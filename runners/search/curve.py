"""The posterior of V along a trace, from the outcomes of the rollouts that leave it.

At a step of probability π, let W be the chance of success of the rollouts that write something
else. Then, exactly,

    V before = π · V after + (1 − π) · W,    so the step moves V by (1 − π)(V after − W).

Each rollout is one draw of W at the step where it leaves, and a finished trace ends at a V of 0
or 1. A priori W equals V after, but for a few steps where it may be anything. On a grid of levels
that is a hidden Markov model, read from the trace's end, and forward-backward solves it in time
linear in the steps. Array axes are named: s steps, a the level after, w, and b the level before.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pts.runners.search.tree import Branch, Step
from pts.schema.records import Trace

Array = NDArray[np.float64]

CLEAR = 1.5
"""A step that moves V by this many thresholds must be found. Between 1 and this, it may be."""

_PRIOR_JUMPS = 2.0
_PRIOR_JUMPS_OFF_POLICY = 4.0
"""V is a martingale only along the model's own text. Along other text it can swing more freely."""
_LARGEST_HAZARD = 0.5
_CELLS_IN_A_THRESHOLD = 4
_FEWEST_CELLS, _MOST_CELLS = 20, 60
_STEPS_KEPT = 500
_TINY = 1e-12


@dataclass(frozen=True)
class Belief:
    """What the rollouts so far say of each step. Both arrays are [steps, 2]: up, then down."""

    reaches: Array
    """The chance that the step moves V that way by the threshold."""
    is_clear: Array
    """The same, for `CLEAR` thresholds."""


class CurveModel:
    def __init__(
        self,
        steps: Sequence[Step],
        *,
        length: int,
        outcome: bool | None,
        threshold: float,
        jumps: float = _PRIOR_JUMPS,
    ) -> None:
        """`outcome` is V after all `length` tokens, if the trace is finished and graded."""
        self.steps, self.outcome, self._length = steps, outcome, length
        cells = math.ceil(_CELLS_IN_A_THRESHOLD / threshold)
        cells = min(max(cells, _FEWEST_CELLS), _MOST_CELLS)
        self.levels = np.linspace(0, 1, cells + 1)
        self.probs = np.array([step.prob for step in steps], dtype=float)
        self.threshold, self._jumps = threshold, jumps
        self.counts = np.zeros((len(steps) + 1, 2))  # failures and successes; last, at the end
        self._step_at = {i: n for n, step in enumerate(steps) for i in range(step.start, step.end)}

    def add(self, branches: Iterable[Branch]) -> None:
        for branch in branches:
            index = self._step_at.get(branch.reach)
            if branch.reach == self._length:
                self.counts[-1, int(branch.success)] += 1
            elif index is not None and branch.avoids(self.steps[index]):
                self.counts[index, int(branch.success)] += 1

    def fit(self) -> "Curve":
        return Curve(self)

    def shrink(self) -> None:
        """Past a size, the arrays that are made anew from the steps are not worth their memory."""
        for name in ("moves", "landing", "passing") if len(self.steps) > _STEPS_KEPT else ():
            vars(self).pop(name, None)

    def sides(self, index: int, branches: Sequence[Branch]) -> tuple[list[bool], list[bool]]:
        step = self.steps[index]
        return (
            [branch.success for branch in branches if branch.passes(step.end)],
            [branch.success for branch in branches if branch.avoids(step)],
        )

    def other_share(self, index: int) -> float:
        return 1 - self.steps[index].prob

    def scale(self, index: int) -> float:
        return 1 - self.steps[index].prob

    def likelihood(self, counts: Array) -> Array:
        """Turn [rows, 2] failures and successes into [rows, levels], with a largest of 1."""
        rates = np.clip(self.levels, 0.002, 0.998)  # the cell at 0 holds rates that are nearly 0
        logs = counts @ np.log([1 - rates, rates])
        likelihood: Array = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-100
        return likelihood

    @cached_property
    def moves(self) -> Array:
        """[s, a, w]: how far the step moves V."""
        moves: Array = (1 - self.probs)[:, None, None] * (self.levels[:, None] - self.levels)
        return moves

    @cached_property
    def landing(self) -> tuple[NDArray[np.intp], Array]:
        """[s, a, w]: the level under V before, and the share that goes to the one over it."""
        cells = len(self.levels) - 1
        place = np.round((self.levels[:, None] - self.moves) * cells, 9)
        lower = np.clip(place.astype(np.intp), 0, cells - 1)
        return lower, place - lower

    @cached_property
    def prior(self) -> Array:
        """[a, w]. Jumps are shared among the chances that a rollout has to leave the trace."""
        hazard = min(_LARGEST_HAZARD, self._jumps / max((1 - self.probs).sum(), _TINY))
        size = len(self.levels)
        prior: Array = (1 - hazard) * np.eye(size) + hazard / size
        return prior

    @cached_property
    def passing(self) -> Array:
        """[3, 2, s, a, w]: the share of a cell's moves, up or down, that are past three sizes."""
        sizes = self.threshold * np.array([1, (1 + CLEAR) / 2, CLEAR])[:, None, None, None, None]
        cell = ((1 - self.probs) * self.levels[1])[:, None, None]
        moves = np.stack([self.moves, -self.moves])
        most = np.array([(1 - step.prob) * step.is_target for step in self.steps])
        possible = most[:, None, None] >= sizes - 1e-6
        shares: Array = np.clip((moves - sizes) / cell + 0.5, 0, 1) * possible
        return shares


def curve_model(trace: Trace, steps: Sequence[Step], *, threshold: float) -> CurveModel:
    length = len(trace.generated_ids)
    outcome = None if trace.is_forced else trace.success  # a forced answer is one more draw
    may_be_foreign = trace.source == "given" and not all(trace.token_probs)
    jumps = _PRIOR_JUMPS_OFF_POLICY if may_be_foreign else _PRIOR_JUMPS
    return CurveModel(steps, length=length, outcome=outcome, threshold=threshold, jumps=jumps)


class Curve:
    """One fit of a `CurveModel`. Boundary i comes before step i, and the last one is the end."""

    def __init__(self, model: CurveModel) -> None:
        self._model = model
        levels, count = model.levels, len(model.steps)
        likelihood = model.likelihood(model.counts)
        weights = model.prior * likelihood[:-1, None, :]  # [s, a, w]
        transitions = self._by_level_before(weights)  # [s, a, b]

        later = np.empty((count + 1, len(levels)))  # the evidence of steps from a boundary on
        earlier = np.ones_like(later)
        later[-1] = likelihood[-1] if model.outcome is None else levels == model.outcome
        for step in range(count):
            back = count - 1 - step
            message = later[back + 1] @ transitions[back]
            later[back] = message / message.sum()
            message = transitions[step] @ earlier[step]
            earlier[step + 1] = message / message.sum()

        lower, share = model.landing
        index = lower + len(levels) * np.arange(count)[:, None, None]
        weights *= later[1:, :, None]
        self._split = np.stack(
            [weights * (1 - share) * earlier.take(index), weights * share * earlier.take(index + 1)]
        )
        self._split /= self._split.sum(axis=(0, 2, 3))[:, None, None]
        self._joint = self._split[0] + self._split[1]  # [s, a, w]
        self.marginals = _normalised(later * earlier, axis=1)  # [boundaries, levels]
        self._chances = np.einsum("kdsaw,saw->ksd", model.passing, self._joint)
        self.belief = Belief(self._chances[0], self._chances[2])

    def shrink(self) -> None:
        if len(self._model.steps) > _STEPS_KEPT:
            self._model.shrink()
            vars(self).pop("_split", None)
            vars(self).pop("_joint", None)

    def mean(self) -> Array:
        return self.marginals @ self._model.levels

    def band(self) -> tuple[Array, Array]:
        """Return a 95% credible band, out to the edges of its cells. A known end has no width."""
        levels, shares = self._model.levels, self.marginals.cumsum(axis=1)
        low, high = (levels[(shares < share).sum(axis=1)] for share in (0.025, 0.975))
        margin = np.full(len(low), levels[1] / 2)
        margin[-1] *= self._model.outcome is None
        return np.maximum(low - margin, 0), np.minimum(high + margin, 1)

    def gains(self, doubts: Array) -> Array:
        """Return, for each boundary, what a rollout from it would tell of the doubtful steps.

        That is the squared correlation of its outcome with "this step moves V that way", summed
        with the [steps, 2] weights `doubts`. The sum over all steps on one side of a boundary is
        a quadratic form in the level there, so one sweep each way gives it for every boundary.
        """
        if not hasattr(self, "_joint"):
            return self._model.fit().gains(doubts)
        model, joint, chance = self._model, self._joint, self._chances[1].T
        weights = np.sqrt(doubts.T / (chance * (1 - chance) + _TINY))[:, :, None, None]
        calls = weights * (model.passing[1] - chance[:, :, None, None])  # [2, s, a, w]
        mean = joint.sum(axis=1) @ model.levels
        outcomes = model.levels - mean[:, None, None]  # [s, 1, w]

        pairs = self._scatter(self._split)  # [s, a, b]
        after, before = pairs.sum(axis=2) + 1e-300, pairs.sum(axis=1) + 1e-300
        on_after = np.einsum("dsaw,saw->sda", calls, joint) / after[:, None]
        on_before = np.stack([self._scatter(self._split * c).sum(axis=1) for c in calls], axis=1)
        on_before /= before[:, None]
        # Row 0 sweeps from the start, over earlier steps; row 1 from the end, over later ones.
        carry = np.stack([pairs / after[:, :, None], (pairs / before[:, None]).mT[::-1]], axis=1)
        own = np.stack([on_after, on_before[::-1]], axis=1)
        own = own.mT @ own
        forms = np.zeros((len(joint) + 1, *carry.shape[1:]))
        for step, matrix in enumerate(carry):
            forms[step + 1] = matrix @ forms[step] @ matrix.mT + own[step]
        earlier, later = forms[:, 0], forms[::-1, 1]

        with_after = (joint * outcomes).sum(axis=2)
        with_before = self._scatter(self._split * outcomes).sum(axis=1)
        squares = (
            np.einsum("sa,sab,sb->s", with_before, earlier[:-1], with_before)
            + np.einsum("sa,sab,sb->s", with_after, later[1:], with_after)
            + (np.einsum("dsaw,saw->ds", calls, joint * outcomes) ** 2).sum(axis=0)
        )
        on_leaving = squares / (mean * (1 - mean) + 0.01)

        gains = np.zeros(len(joint) + 1)
        if model.outcome is None:
            end = self.mean()[-1]
            with_end = self.marginals[-1] * (model.levels - end)
            gains[-1] = with_end @ earlier[-1] @ with_end / (end * (1 - end) + 0.01)
        for step in reversed(range(len(joint))):
            stays = model.probs[step]
            gains[step] = (1 - stays) * on_leaving[step] + stays * gains[step + 1]
        return gains

    def _by_level_before(self, weights: Array) -> Array:
        share = self._model.landing[1]
        return self._scatter(np.stack([weights * (1 - share), weights * share]))

    def _scatter(self, split: Array) -> Array:
        """Turn [2, s, a, w], split between the two levels around V before, into [s, a, b]."""
        lower = self._model.landing[0]
        count, size, _ = lower.shape
        index = (lower + size * np.arange(count * size).reshape(count, size, 1)).ravel()
        total: Any = np.bincount(index, split[0].ravel(), lower.size)
        total += np.bincount(index + 1, split[1].ravel(), lower.size)
        summed: Array = total.reshape(lower.shape)
        return summed


def _normalised(values: Array, *, axis: int) -> Array:
    shares: Array = values / values.sum(axis=axis, keepdims=True)
    return shares
