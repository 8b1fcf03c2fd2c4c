"""A trace's steps, joined into blocks that are split only where its curve may move.

So the work of a fit grows with the logarithm of a trace's length, and not with the length.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from pts.runners.search.prior import Array
from pts.runners.search.tree import Step


class Blocks:
    def __init__(self, steps: Sequence[Step], breaks: Iterable[int], count: int) -> None:
        """Begin with `count` blocks at most. Cuts go at the tokens `breaks` where they can."""
        self._steps, self._starts = steps, [step.start for step in steps]
        self._breaks = np.unique([bisect_left(self._starts, token) for token in breaks])
        # A step's move has a variance in proportion to (1 − π)².
        times = np.cumsum([0.0, *((1 - step.prob) ** 2 + 1e-12 for step in steps)])
        self._times = times / (times[-1] or 1)
        self._cuts = sorted({0, len(steps)})
        while len(self._cuts) <= min(count, len(steps)):
            self.split([int((self.times * (np.diff(self._cuts) > 1)).argmax())])

    @property
    def times(self) -> Array:
        """Each block's share of the trace's movement."""
        times: Array = np.diff(self._times[self._cuts])
        return times

    @property
    def steps_before(self) -> np.ndarray:
        """Of each boundary."""
        return np.array(self._cuts)

    def joined(self) -> list[Step]:
        return [self._join(first, last) for first, last in pairwise(self._cuts)]

    def between(self, start: int, end: int) -> Step:
        """Return the steps among generated tokens `start` up to `end`, as one."""
        return self._join(bisect_left(self._starts, start), bisect_left(self._starts, end))

    def cut_at(self, tokens: Iterable[int]) -> None:
        self._cuts = sorted({*self._cuts, *(bisect_left(self._starts, at) for at in tokens)})

    def split(self, blocks: Iterable[int]) -> None:
        """Halve each: between two sentences while it has several, and only then within one."""
        cuts = set(self._cuts)
        for first, last in (self._cuts[block : block + 2] for block in blocks):
            inside = self._breaks[(first < self._breaks) & (self._breaks < last)]
            inside = inside if inside.size else np.arange(first + 1, last)
            middle = (self._times[first] + self._times[last]) / 2
            cuts.add(int(inside[np.abs(self._times[inside] - middle).argmin()]))
        self._cuts = sorted(cuts)

    def spread(self, values: Array, length: int) -> Array:
        """Turn values at the boundaries into values after each of 0 to `length` tokens."""
        before = np.searchsorted(self._starts, np.arange(length + 1))
        spread: Array = np.interp(self._times[before], self._times[self._cuts], values)
        return spread

    def _join(self, first: int, last: int) -> Step:
        own = self._steps[first:last]
        if len(own) == 1:
            return own[0]
        prob = math.prod(step.prob for step in own)
        return Step(own[0].start, own[-1].end, prob, is_target=False, width=len(own))
