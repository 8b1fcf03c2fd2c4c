"""How many tokens a rollout takes, by where on a trace it starts."""

from collections.abc import Iterable, Sequence

import numpy as np

from pts.runners.search.prior import Array
from pts.runners.search.tree import Branch

_PARTS = 12


class Lengths:
    def __init__(self, branches: Iterable[Branch] = ()) -> None:
        self._seen: list[tuple[int, int]] = []
        self.add(branches)

    def add(self, branches: Iterable[Branch]) -> None:
        self._seen += ((branch.start, branch.rollout.length) for branch in branches)

    def at(self, places: Sequence[int], length: int) -> Array:
        """Join the means of a few parts of a trace of `length` tokens. Past it, none are left."""
        starts, tokens = np.array(self._seen or [(0, length)]).T
        _, parts, counts = np.unique(
            starts * _PARTS // (length + 1), return_inverse=True, return_counts=True
        )
        middles, means = (np.bincount(parts, values) / counts for values in (starts, tokens))
        expected: Array = np.interp(places, [*middles, length + 1], [*means, 0])
        return expected
