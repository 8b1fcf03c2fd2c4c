"""A warehouse folder, and the reading of what is committed in it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pts.errors import PtsError, first_line
from pts.schema.tables import FORMAT_VERSION, TABLES
from pts.store.files import file_hash
from pts.store.ledger import Ledger, Segment

if TYPE_CHECKING:
    from pts.schema.records import Manifest

PathLike = str | os.PathLike[str]

FORMAT_FILE = "format.json"
DAMAGED = "is damaged: the segment"
# What a folder may hold before its first commit.
_SCAFFOLD = {"README.md", "staging", "ledger.jsonl"}


def locate(path: PathLike | None = None) -> Path:
    """Return `path`, or else `PTS_WAREHOUSE`, or else ./warehouse."""
    return Path(path or os.environ.get("PTS_WAREHOUSE") or "warehouse").expanduser().absolute()


def refuse_warehouse_file(path: Path) -> None:
    """Refuse an output that would take the place of a warehouse's own file, or lie among them."""
    target = path.resolve()
    own = {FORMAT_FILE, "ledger.jsonl", "events", "staging", *TABLES}
    for folder in target.parents:
        if target.relative_to(folder).parts[0] in own and (folder / "ledger.jsonl").is_file():
            raise PtsError(f"{path} is part of the warehouse {folder}; write it somewhere else")


class Warehouse:
    """A handle that reads. `Writer` appends, and nothing updates or deletes."""

    is_suspect = False
    """Whether every check of a segment compares its hash, and not only its size."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = locate(path)
        self.ledger = Ledger(self.path / "ledger.jsonl")
        if self.path.exists() and not self.path.is_dir():
            raise PtsError(f"{self.path} is a file, but a warehouse is a folder")
        self.exists()

    @classmethod
    def open(cls, path: PathLike | None = None) -> "Warehouse":
        """Open for reading, so that a mistyped path is an error and not an empty result."""
        warehouse = cls(path)
        folder = warehouse.path
        is_new = folder.is_dir() and all(
            entry.name in _SCAFFOLD or entry.name.startswith(".") for entry in folder.iterdir()
        )
        ledger = warehouse.ledger.path
        # The format file is written before the first commit, so it is looked for after.
        if ledger.is_file() and ledger.stat().st_size and not warehouse.exists():
            raise PtsError(f"{folder / FORMAT_FILE} is missing; restore the warehouse from a copy")
        if not is_new and not warehouse.exists():
            raise PtsError(
                f"there is no warehouse at {folder}; check the path, "
                "or create one with `pts run` or `pts import`"
            )
        warehouse._refuse_cut_ledger()
        return warehouse

    def _refuse_cut_ledger(self) -> None:
        """A segment's name opens on its commit's number, and each run ends on a row of `runs`."""
        numbers = [int(f.name[:8]) for f in self.path.glob(f"runs/*/{'[0-9]' * 8}-*.parquet")]
        self.segments()  # after the listing, so that a live writer's commits are known
        if max(numbers, default=-1) >= len(self.ledger.commits):
            raise PtsError(
                f"{self.ledger.path} has been cut short: it lists {len(self.ledger.commits):,} "
                f"commits of at least {max(numbers) + 1:,}. Restore it from a copy"
            )

    def exists(self) -> bool:
        """Say whether the folder is set up as a warehouse. A newer format is an error."""
        marker = self.path / FORMAT_FILE
        try:
            version = int(json.loads(marker.read_bytes())["format"])
        except FileNotFoundError:
            return False
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise PtsError(f"cannot read the format in {marker}: {first_line(error)}") from error
        if version < 1:
            raise PtsError(f"cannot read the format in {marker}: there is no format {version}")
        if version > FORMAT_VERSION:
            raise PtsError(
                f"{self.path} has warehouse format {version}, and this pts reads up to "
                f"format {FORMAT_VERSION}; upgrade pts"
            )
        return True

    def segments(self) -> list[Segment]:
        """Return the segments of every commit that is wholly in place, oldest first."""
        if not self.exists():
            return []
        try:
            self.ledger.refresh()
        except OSError as error:
            raise PtsError(f"cannot read {self.ledger.path}: {error.strerror}") from error
        commits = self.ledger.commits
        # Each writer finishes the commit before its own, so only the last can be on its way.
        if commits and any((self.path / s.staged_path).exists() for s in commits[-1]):
            commits = commits[:-1]
        return [segment for commit in commits for segment in commit]

    def file(self, segment: Segment) -> str:
        return f"{self.path}/{segment.path}"

    def files(self, segments: Iterable[Segment], *, by_hash: bool = False) -> list[str]:
        """Return the files to read. One that is missing, or of another size, is an error."""
        files = []
        for segment in segments:
            if problem := self.damage(segment, by_hash=by_hash):
                raise PtsError(self.complaint(segment, problem))
            files.append(self.file(segment))
        return files

    def complaint(self, segment: Segment, problem: str) -> str:
        run = segment.run_id[:12]
        return (
            f"run {run} {DAMAGED} {self.file(segment)} {problem}. Restore it from a copy, choose "
            f"another run, or set this one aside with `pts runs {run} --retract`; "
            "`pts verify` lists all that is damaged"
        )

    def damage(self, segment: Segment, *, by_hash: bool = False) -> str | None:
        """Say how the file differs from what was committed, if it does."""
        try:
            if (size := os.stat(self.file(segment)).st_size) != segment.size:  # noqa: PTH116
                return f"has {size:,} bytes, not {segment.size:,}"
            if (by_hash or self.is_suspect) and file_hash(self.file(segment)) != segment.sha256:
                return "has changed: its hash is not the ledger's"
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read: {error.strerror}"
        return None

    def next_sequence(self) -> int:
        numbered = {name for name, table in TABLES.items() if "sequence" in table.columns}
        # Events of a kind that only a newer pts knows have their numbers too.
        return sum(
            s.rows for s in self.segments() if s.table in numbered or s.path.startswith("events/")
        )

    def admit(self, manifest: "Manifest") -> None:
        """Hears of a run before it stores anything. A replay refuses any but its own."""
