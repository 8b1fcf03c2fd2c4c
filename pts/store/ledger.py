"""The list of committed segments: one JSON line per commit, appended under the writers' lock.

A commit exists once its line is whole. A line without its newline was cut short by a crash:
readers ignore it, and the next writer removes it. Each line ends on a checksum of the rest.
"""

import json
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pts.errors import PtsError

_CHECKSUM = b', "crc32": '
_SEGMENT_PATH = re.compile(r"(?:[\w-]+/)+r-([\w-]*)/[\w-]+\.parquet")


class Segment(NamedTuple):
    table: str
    run_id: str
    path: str
    """Relative to the warehouse, with forward slashes."""
    rows: int
    size: int
    sha256: str
    units: tuple[int, int] | None
    """The first and last unit of work that its rows belong to, where the run numbers them."""

    @property
    def staged_path(self) -> str:
        # Not named .parquet, so that no glob over the warehouse finds half a file.
        return f"staging/{self.path.rpartition('/')[2].removesuffix('.parquet')}.staged"

    def may_hold(self, units: Sequence[int] | None) -> bool:
        if units is None or self.units is None:
            return True
        return self.units[0] <= units[1] and units[0] <= self.units[1]


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.commits: list[list[Segment]] = []
        self._length = 0

    def refresh(self) -> None:
        """Read the commits that were added since the last call."""
        with self.path.open("rb") as file:
            file.seek(self._length)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                try:
                    commit = _parse(line)
                except (ValueError, TypeError, KeyError) as error:
                    raise PtsError(
                        f"line {len(self.commits) + 1} of {self.path} is damaged; "
                        "restore the warehouse from a copy"
                    ) from error
                self.commits.append(commit)
                self._length += len(line)

    def append(self, segments: Sequence[Segment]) -> None:
        body = json.dumps({"segments": [segment._asdict() for segment in segments]})[:-1]
        with self.path.open("r+b") as file:
            file.truncate(self._length)
            file.seek(self._length)
            file.write(_line(body.encode()))
            file.flush()
            os.fsync(file.fileno())


def _line(body: bytes) -> bytes:
    return b"%s%s%d}\n" % (body, _CHECKSUM, zlib.crc32(body))


def _parse(line: bytes) -> list[Segment]:
    if _line(line.rpartition(_CHECKSUM)[0]) != line:
        raise ValueError("its checksum differs")
    commit = [
        Segment(**entry | {"units": entry["units"] and tuple(entry["units"])})
        for entry in json.loads(line)["segments"]
    ]
    for segment in commit:
        if not (named := _SEGMENT_PATH.fullmatch(segment.path)) or named[1] != segment.run_id:
            raise ValueError("a path leaves its run's folder")
    return commit
