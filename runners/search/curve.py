"""The posterior of V along a trace, from the outcomes of the rollouts that leave it.

At a step of probability π, let W be the chance of the outcome among the rollouts that write
something else. Then, exactly,

    V before = π · V after + (1 − π) · W,    so the step moves V by (1 − π)(V after − W).

Each rollout is one draw of W at the step where it leaves, and a finished trace ends at a V of 0
or 1. The prior says how far W lies from V after. That is a hidden Markov model, read from the
trace's end, and forward-backward solves it in time linear in the steps. Several steps in a row
make a step too. Array axes are named: k the kind of curve, s steps, a the level after, w, and b
the level before.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pts.runners.search.prior import Array, Grid

CLEAR = 1.5
"""A move of this many thresholds must be found. Between 1 and this, it may be."""
NEARLY_CLEAR = (1 + CLEAR) / 2

Levels = NDArray[np.uint8]


class Chain:
    """What the prior makes of some steps, whatever their rollouts."""

    def __init__(self, grid: Grid, probs: Array, times: Array) -> None:
        """`times` are the steps' shares of the trace's movement."""
        levels = grid.levels
        self.grid, self.probs = grid, probs
        self.prior = grid.kernels(times / (1 - probs) ** 2)  # [k, s, a, w]
        self.moves = (1 - probs)[:, None, None] * (levels[:, None] - levels)  # [s, a, w]
        # V before falls between two levels, and is shared between them so as to keep its mean.
        place = np.round(np.interp(levels[:, None] - self.moves, levels, range(len(levels))), 9)
        self.lower = np.minimum(place.astype(np.intp), len(levels) - 2)
        self.upper_share = place - self.lower

    def past(self, size: float, joint: Array) -> Array:
        """Return [s, 2]: the chance of a move of `size`, up and then down, given [s, a, w]."""
        most, widths = 1 - self.probs, np.diff(self.grid.edges)
        cell = most[:, None, None] * np.maximum(widths[:, None], widths)
        shares = (np.clip((sign * self.moves - size) / cell + 0.5, 0, 1) for sign in (1, -1))
        chances = np.stack([np.einsum("saw,saw->s", share, joint) for share in shares], axis=1)
        possible: Array = chances * (most >= size - 1e-6)[:, None]
        return possible


@dataclass(frozen=True)
class Draws:
    """Curves drawn from a posterior, as indices into `levels`."""

    levels: Array
    on: Levels
    """[draws, boundaries]: V."""
    off: Levels
    """[draws, steps]: W."""


class Curve:
    """One fit. Boundary i comes before step i, and the last one is the end."""

    def __init__(self, chain: Chain, counts: Array, outcome: bool | None) -> None:
        """`counts` has the misses and hits that left at each step, and then at the end."""
        self._chain, self._outcome, grid = chain, outcome, chain.grid
        kinds, count, size, _ = chain.prior.shape
        likelihood = grid.likelihood(counts)
        weights = chain.prior * likelihood[:-1, None, :]
        upper = weights * chain.upper_share
        lower = weights - upper
        rows = size * np.arange(kinds * count * size).reshape(kinds, count, size, 1)
        index = (chain.lower + rows).ravel()
        flat = np.bincount(index, lower.ravel(), index.size).astype(float, copy=False)
        flat[1:] += np.bincount(index, upper.ravel(), index.size)[:-1]
        transitions: Any = flat.reshape(weights.shape)  # [k, s, a, b]

        self.log_evidence = np.log(grid.shares)
        """[k], up to a constant."""
        earlier = np.ones((kinds, count + 1, size))  # the evidence of steps before a boundary
        for step in range(count):
            message = (transitions[:, step] @ earlier[:, step, :, None])[..., 0]
            total = message.sum(axis=1)
            earlier[:, step + 1] = message / total[:, None]
            self.log_evidence += np.log(total)
        end = grid.usual * (likelihood[-1] if outcome is None else grid.levels == outcome)
        end *= earlier[:, -1]
        self.log_evidence += np.log(end.sum(axis=1) + 1e-300)
        end *= np.exp(self.log_evidence - self.log_evidence.max())[:, None] / (
            end.sum(axis=1, keepdims=True) + 1e-300
        )

        # Given every rollout, the curve is a Markov chain from its end.
        before = chain.lower + size * np.arange(count)[:, None, None]
        lower *= earlier.reshape(kinds, -1).take(before, axis=1)
        upper *= earlier.reshape(kinds, -1).take(before + 1, axis=1)
        transitions *= earlier[:, :-1, None, :]
        totals = transitions.sum(axis=3, keepdims=True) + 1e-300
        self._choices = np.concatenate([lower, upper], axis=3) / totals  # [k, s, a, 2w]
        transitions /= totals
        self._marginals = np.empty_like(earlier)
        self._marginals[:, -1] = end / end.sum()
        for step in reversed(range(count)):
            after = self._marginals[:, step + 1, None, :]
            self._marginals[:, step] = (after @ transitions[:, step])[:, 0]

    @cached_property
    def joint(self) -> Array:
        """[s, a, w]."""
        both = np.einsum("ksa,ksaw->saw", self._marginals[:, 1:], self._choices)
        joint: Array = np.add(*np.split(both, 2, axis=2))
        return joint

    def mean(self) -> Array:
        mean: Array = self._marginals.sum(axis=0) @ self._chain.grid.levels
        return np.clip(mean, 0, 1)

    def band(self) -> tuple[Array, Array]:
        """Return a 95% credible band, out to the edges of its cells. A known end has no width."""
        edges, shares = self._chain.grid.edges, self._marginals.sum(axis=0).cumsum(axis=1)
        low, high = edges[(shares < 0.025).sum(axis=1)], edges[(shares < 0.975).sum(axis=1) + 1]
        if self._outcome is not None:
            low[-1] = high[-1] = self._outcome
        return low, high

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        kinds, steps, size, options = self._choices.shape
        end = self._marginals[:, -1].ravel()
        kind, level = np.divmod(rng.choice(end.size, count, p=end / end.sum()), size)
        # Each row's running total lies above the last row's, so that one search serves all rows.
        totals = np.minimum(self._choices.cumsum(axis=3), 1)
        totals += np.arange(kinds * size).reshape(kinds, 1, size, 1)
        on, off = np.empty((steps + 1, count), np.uint8), np.empty((steps, count), np.uint8)
        on[-1], chances = level, rng.uniform(1e-9, 1 - 1e-9, (steps, count))
        for step in reversed(range(steps)):
            row = kind * size + level
            choice = totals[:, step].ravel().searchsorted(row + chances[step]) % options
            is_upper, off[step] = np.divmod(choice, size)
            on[step] = level = self._chain.lower[step, level, off[step]] + is_upper
        return Draws(self._chain.grid.levels, on.T, off.T)
