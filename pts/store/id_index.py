"""Which segments may hold which event ids, at 12 bytes an event.

Without it, each batch of a large import would scan the whole store, and the time would grow with
the square of its size.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pts.errors import PtsError, first_line


class IdIndex:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._hashes = np.empty(0, np.int64)  # sorted
        self._owners = np.empty(0, np.int32)

    def candidates(self, ids: Sequence[str], files: Mapping[str, str]) -> set[str]:
        """Return the segments that may hold any of `ids`. `files` gives each segment's file."""
        self._add({name: file for name, file in files.items() if name not in self._numbers})
        wanted = _hashed(ids)
        starts, ends = self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, "right")
        hits = {
            int(n) for a, b in zip(starts, ends, strict=True) if a < b for n in self._owners[a:b]
        }
        return {name for name, number in self._numbers.items() if number in hits}

    def _add(self, files: Mapping[str, str]) -> None:
        hashes, owners = [self._hashes], [self._owners]
        for name, file in files.items():
            try:
                hashes.append(_hashed(pq.ParquetFile(file).read(["event_id"])[0].to_pylist()))
            except (OSError, pa.ArrowException) as error:
                raise PtsError(f"cannot read the segment {file}: {first_line(error)}") from error
            owners.append(np.full(len(hashes[-1]), len(self._numbers), np.int32))
            self._numbers[name] = len(self._numbers)
        if files:
            joined = np.concatenate(hashes)
            order = joined.argsort(kind="stable")  # which merges what is already sorted
            self._hashes, self._owners = joined[order], np.concatenate(owners)[order]


def _hashed(ids: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
