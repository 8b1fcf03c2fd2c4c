"""The one reader behind `EventStorage(file)`, `pts import`, `pts migrate` and `pts export`."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from pts.errors import PtsError
from pts.ingest.entries import Entry
from pts.ingest.legacy import from_any_record
from pts.ingest.sources import CSV_SUFFIXES, format_suffix, read_source
from pts.schema.events import CausalReasoningEvent

_GIVE_UP_AFTER = 10_000


class ReadRecord(NamedTuple):
    """A record of a file, and either its event or the reason that it has none."""

    file: str
    entry: Entry
    event: CausalReasoningEvent | None
    problem: str | None = None

    @property
    def unusable(self) -> list[tuple[int, str]] | None:
        return [(self.entry.line, str(self.problem))] if self.event is None else None


class _Part(Protocol):
    @property
    def unusable(self) -> list[tuple[int, str]] | None:
        """The line and the problem of each of its records, unless one of them is usable."""
        ...


_P = TypeVar("_P", bound=_Part)


def read_arrivals(
    source: str, *, config: str | None = None, split: str = "train"
) -> Iterator[ReadRecord]:
    """Stream a source's records. One with no usable record is an error, raised at once."""
    refuse_csv(source)
    arrivals = (arrival(source, entry) for entry in read_source(source, config=config, split=split))
    return with_a_usable_record(source, arrivals)


def refuse_csv(source: str) -> None:
    if format_suffix(Path(source)) in CSV_SUFFIXES:
        raise PtsError(
            f"{source} looks like CSV, which loses the spaces around tokens; "
            "give the JSONL, JSON or Parquet file that it came from"
        )


def arrival(file: str, entry: Entry) -> ReadRecord:
    if entry.problem:
        return ReadRecord(file, entry, None, entry.problem)
    try:
        return ReadRecord(file, entry, from_any_record(entry.value))
    except (PtsError, TypeError) as error:
        return ReadRecord(file, entry, None, str(error))


def with_a_usable_record(source: str, parts: Iterable[_P]) -> Iterator[_P]:
    parts, head, problems = iter(parts), [], list[tuple[int, str]]()
    for part in parts:
        head.append(part)
        if part.unusable is None:
            return chain(head, parts)
        problems += part.unusable
        if len(problems) >= _GIVE_UP_AFTER:
            break
    if not problems:
        raise PtsError(f"{source} has no usable record: it is empty")
    extent = f" in its first {len(problems)}" if len(problems) >= _GIVE_UP_AFTER else ""
    line, problem = problems[0]
    raise PtsError(f"{source} has no usable record{extent}. At line {line}, {problem}")
