"""Which segments may hold which event ids, at 12 bytes an event.

Without it, each batch of a large import would scan the whole store, and the time would grow with
the square of its size.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pts.errors import PtsError, first_line


class _Level(NamedTuple):
    hashes: NDArray[np.int64]
    """Sorted."""
    owners: NDArray[np.int32]


class IdIndex:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._levels: list[_Level] = []

    def candidates(self, ids: Sequence[str], files: Mapping[str, str]) -> set[str]:
        """Return the segments that may hold any of `ids`. `files` gives each segment's file."""
        for name in files.keys() - self._numbers.keys():
            self._add(name, files[name])
        wanted, hits = np.sort(_hashed(ids)), set[int]()
        for hashes, owners in self._levels:
            starts, ends = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
            for at in np.flatnonzero(starts < ends):
                hits.update(owners[starts[at] : ends[at]].tolist())
        return {name for name, number in self._numbers.items() if number in hits}

    def _add(self, name: str, file: str) -> None:
        """Levels of like size are merged, so each id is moved only a few times."""
        try:
            hashes = np.sort(_hashed(pq.ParquetFile(file).read(["event_id"])[0].to_pylist()))
        except (OSError, pa.ArrowException) as error:
            raise PtsError(f"cannot read the segment {file}: {first_line(error)}") from error
        owners = np.full(len(hashes), len(self._numbers), np.int32)
        self._numbers[name] = len(self._numbers)
        while self._levels and len(self._levels[-1].hashes) <= 1.5 * len(hashes):
            last = self._levels.pop()
            joined = np.concatenate([last.hashes, hashes])
            order = joined.argsort(kind="stable")  # which merges what is already sorted
            hashes, owners = joined[order], np.concatenate([last.owners, owners])[order]
        self._levels.append(_Level(hashes, owners))


def _hashed(ids: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
