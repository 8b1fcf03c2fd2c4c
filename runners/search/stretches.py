"""The stretches over which curves drawn from a posterior move, and the one that is worth a test.

Let w be the fewest steps in which a curve moves by some size. A stretch *holds* that move if the
curve moves across it by the threshold, and it is at most 2w + 2 steps wide. The slack lets one
stretch do for all the curves that the rollouts still allow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pts.runners.search.curve import Draws
from pts.runners.search.prior import Array

SIGNS = (1, -1)
_NO_WIDTH = 2**30


class Narrowest(NamedTuple):
    """For each draw, the boundaries of its narrowest move, its sign's index and its steps."""

    first: np.ndarray
    last: np.ndarray
    side: np.ndarray
    width: np.ndarray

    @property
    def exists(self) -> np.ndarray:
        exists: np.ndarray = self.width < _NO_WIDTH
        return exists

    def covers(self, steps: int) -> np.ndarray:
        """Return [draws, steps, 2], with squares that sum to 1 over each draw's move."""
        index, weights = (
            np.arange(steps),
            self.exists / np.maximum(self.last - self.first, 1) ** 0.5,
        )
        is_in = (self.first[:, None] <= index) & (index < self.last[:, None])
        sides = np.eye(2, dtype=np.float32)[self.side] * weights[:, None].astype(np.float32)
        covers: np.ndarray = is_in[:, :, None] * sides[:, None]
        return covers


class Stretch(NamedTuple):
    first: int
    last: int
    sign: int
    chance: float
    """That it holds the move."""
    worth: float
    """That it also moves by the size aimed at."""


def floors_of(is_taken: np.ndarray) -> np.ndarray:
    """Return, for each boundary, the first from which it is reached without a taken block."""
    return np.maximum.accumulate(np.append(0, (np.arange(len(is_taken)) + 1) * is_taken))


def narrowest(draws: Draws, steps_before: np.ndarray, floors: np.ndarray, size: float) -> Narrowest:
    count, boundaries = draws.on.shape
    levels, rows, found = draws.levels, np.arange(count), []
    for sign in SIGNS:
        # [level earlier, level now]: whether that is such a move.
        is_move = (sign * (levels - levels[:, None]) >= size).astype(np.int16)
        latest = np.zeros((count, len(levels)), np.int16)  # one past where a move to each began
        first = np.empty((count, boundaries), np.intp)
        for boundary, level in enumerate(draws.on.T):
            first[:, boundary] = latest[rows, level] - 1
            np.maximum(latest, (is_move * (boundary + 1)).take(level, axis=0), out=latest)
        widths = np.where(first >= floors, steps_before - steps_before[first], _NO_WIDTH)
        last = widths.argmin(axis=1)
        found.append(
            [first[rows, last], last, np.full(count, SIGNS.index(sign)), widths[rows, last]]
        )
    up, down = np.array(found)
    return Narrowest(*np.where(up[3] <= down[3], up, down))


def holds(moves: Array, widths: np.ndarray, fewest: np.ndarray, size: float) -> Array:
    """Return the chance that each does. `moves` is [draws, stretches], and `fewest` each w."""
    chances: Array = ((moves >= size) & (widths <= 2 * fewest[:, None] + 2)).mean(axis=0)
    return chances


def best_stretch(
    draws: Draws,
    steps_before: np.ndarray,
    floors: np.ndarray,
    fewest: np.ndarray,
    sizes: tuple[float, float],
    tried: Sequence[tuple[int, int]],
) -> Stretch | None:
    """Of those with two steps or more. Among equally likely ones, it is the narrowest.

    `sizes` are the threshold, and the move that would be quick to confirm.
    """
    threshold, aim = sizes
    values = draws.levels.astype(np.float32)[draws.on]
    mean, widths = values.mean(axis=0), steps_before - steps_before[:, None]
    is_fit = (np.abs(mean - mean[:, None]) >= threshold) & (widths > 1)
    is_fit &= (np.arange(len(mean))[:, None] >= floors) & (widths <= 2 * np.median(fewest) + 2)
    for place in tried:
        is_fit[place] = False
    first, last = is_fit.nonzero()
    if not first.size:
        return None
    signs, widths = np.sign(mean[last] - mean[first]), widths[first, last]
    moves = signs * (values[:, last] - values[:, first])
    worths = holds(moves, widths, fewest, aim)
    chances = holds(moves, widths, fewest, threshold)
    # Where no w limits the width, its price alone must.
    price = 0.02 if np.isfinite(fewest).all() else 0.15
    best = (worths + chances - price * np.log(widths)).argmax()
    return Stretch(int(first[best]), int(last[best]), int(signs[best]), chances[best], worths[best])
