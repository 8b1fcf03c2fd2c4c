"""The one reader behind `EventStorage(file)`, `pts import`, `pts migrate` and `pts export`."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pts.errors import PtsError
from pts.ingest.entries import Entry
from pts.ingest.legacy import from_any_record
from pts.ingest.sources import CSV_SUFFIXES, format_suffix, read_source
from pts.schema.events import CausalReasoningEvent

_GIVE_UP_AFTER = 10_000


class Arrival(NamedTuple):
    """A record of a file, and either its event or the reason that it has none."""

    file: str
    entry: Entry
    event: CausalReasoningEvent | None
    problem: str | None = None


def read_arrivals(
    source: str, *, config: str | None = None, split: str = "train"
) -> Iterator[Arrival]:
    """Stream a source's records. One with no usable record is an error, raised at once."""
    if format_suffix(Path(source)) in CSV_SUFFIXES:
        raise PtsError(
            f"{source} looks like CSV, which loses the spaces around tokens; "
            "give the JSONL, JSON or Parquet file that it came from"
        )
    arrivals = (arrival(source, entry) for entry in read_source(source, config=config, split=split))
    return with_a_usable_record(source, arrivals)


def arrival(file: str, entry: Entry) -> Arrival:
    if entry.problem:
        return Arrival(file, entry, None, entry.problem)
    try:
        return Arrival(file, entry, from_any_record(entry.value))
    except (PtsError, TypeError) as error:
        return Arrival(file, entry, None, str(error))


def with_a_usable_record(source: str, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
    arrivals, head = iter(arrivals), []
    for item in arrivals:
        head.append(item)
        if item.event is not None:
            return chain(head, arrivals)
        if len(head) >= _GIVE_UP_AFTER:
            break
    if not head:
        raise PtsError(f"{source} has no usable record: it is empty")
    extent = f" in its first {len(head)}" if len(head) >= _GIVE_UP_AFTER else ""
    raise PtsError(
        f"{source} has no usable record{extent}. At line {head[0].entry.line}, {head[0].problem}"
    )
