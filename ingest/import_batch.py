"""Appends outside events to a run, so that each id is stored once in the whole warehouse."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import inf
from typing import Any, Self

import pyarrow as pa

from pts.ingest.entries import Block
from pts.ingest.event_files import ReadRecord
from pts.schema.arrivals import conflict
from pts.schema.batches import RecordBatch
from pts.schema.records import Membership, Reject
from pts.schema.rows import Row, from_row
from pts.store.writer import Writer

_REJECTS_SHOWN = 5
_COMPARED_AT_ONCE = 1000


@dataclass
class Tally:
    added: int = 0
    present: int = 0
    rejected: int = 0
    first_rejects: list[Reject] = field(default_factory=list)

    @property
    def records(self) -> int:
        return self.added + self.present + self.rejected


@dataclass
class Sources:
    """Where each record of a batch came from, and its text."""

    file: str
    lines: list[int] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)
    """By place. Any other record is its whole line of `block`."""
    files: dict[int, str] = field(default_factory=dict)
    """By place, where that is not `file`."""
    block: Block | None = None

    def of(self, place: int) -> tuple[str, int, str]:
        line = self.lines[place]
        text = self.texts[place] if place in self.texts else self._block_lines[line]
        return self.files.get(place, self.file), line, text

    @cached_property
    def _block_lines(self) -> dict[int, str]:
        return dict(self.block.lines() if self.block else ())


@dataclass(frozen=True)
class ImportBatch:
    """One batch of a run's records.

    Committing stores the new events, a membership for each that is known, and a reject for each
    bad record. Admitting the same records again adds nothing.
    """

    run_id: str
    tables: dict[str, pa.Table]
    """Its events by kind, with each one's place in the batch as its `sequence`."""
    sources: Sources
    problems: dict[int, str] = field(default_factory=dict)
    undated: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, run_id: str, arrivals: Iterable[ReadRecord], *, characters: float = inf) -> Self:
        """Take from `arrivals` until they end, or hold this many characters."""
        batch = cls(run_id, {}, sources := Sources(""))

        def noted() -> Iterator[ReadRecord]:
            left = characters
            for read in arrivals:
                sources.files[len(batch)] = read.file
                sources.texts[len(batch)] = raw = read.entry.raw
                sources.lines.append(read.entry.line)
                yield read
                if (left := left - len(raw) - len(read.event.context if read.event else "")) <= 0:
                    break

        batch.tables.update(batch.take(count(), noted()))
        return batch

    def take(self, places: Iterable[int], arrivals: Iterable[ReadRecord]) -> dict[str, pa.Table]:
        """Return the rows of the records at these places, and note the problems of the others."""
        events = RecordBatch(self.run_id)
        for order, (_, _, event, problem) in zip(places, arrivals, strict=False):
            if event is None:
                self.problems[order] = str(problem)
                continue
            values = event.__dict__
            values["origin_run_id"] = values["origin_run_id"] or values["run_id"] or ""
            if "timestamp" not in event.model_fields_set:
                self.undated.add(order)
            events.add(event, order=order)
        return events.tables()

    def __len__(self) -> int:
        return len(self.sources.lines)

    def read_from(self, block: Block) -> Self:
        self.sources.block = block
        return self

    @property
    def unusable(self) -> list[tuple[int, str]] | None:
        is_usable = len(self.problems) < len(self)
        return None if is_usable else [(self.sources.lines[n], p) for n, p in self.problems.items()]

    def commit(self, writer: Writer, tally: Tally, *, first_index: int) -> None:
        """Store the batch, with its records numbered from `first_index`, and count them."""
        others, problems = RecordBatch(self.run_id), dict(self.problems)
        with writer.transaction():
            new, repeats = self._split(writer)
            for known, row in repeats:
                order = row["sequence"]
                if problem := conflict(known, row):
                    problems[order] = problem
                elif membership := self._membership(known, row, first_index + order):
                    others.add(membership, order=order)
            rejects = [self._reject(n, problems[n], first_index + n) for n in sorted(problems)]
            for reject in rejects:
                others.add(reject)
            units = (first_index, first_index + len(self) - 1)
            writer.append_tables(self.run_id, new | others.tables(), units=units)
        added = sum(map(len, new.values()))
        tally.added += added
        tally.rejected += len(rejects)
        tally.present += len(self) - added - len(rejects)
        tally.first_rejects = (tally.first_rejects + rejects)[:_REJECTS_SHOWN]

    def _split(self, writer: Writer) -> tuple[dict[str, pa.Table], Iterator[tuple[Row, Row]]]:
        """Return the rows with new ids, and each other row beside the first that had its id."""
        tables = self.tables
        ids = [event_id for table in tables.values() for event_id in table["event_id"].to_pylist()]
        stored = writer.stored_events(ids)
        if not any(map(len, stored)) and len(set(ids)) == len(ids):
            return tables, iter(())
        arrived = sorted(
            (order, event_id, name, place)
            for name, table in tables.items()
            for place, (order, event_id) in enumerate(
                zip(table["sequence"].to_pylist(), table["event_id"].to_pylist(), strict=True)
            )
        )
        firsts = {
            event_id: (table, place)
            for table in stored
            for place, event_id in enumerate(table["event_id"].to_pylist())
        }
        new: dict[str, list[int]] = {}
        earlier, later = [], []
        for _, event_id, name, place in arrived:
            if event_id in firsts:
                earlier.append(firsts[event_id])
                later.append((tables[name], place))
            else:
                firsts[event_id] = tables[name], place
                new.setdefault(name, []).append(place)
        fresh = {
            name: tables[name] if len(places) == len(tables[name]) else tables[name].take(places)
            for name, places in new.items()
        }
        return fresh, zip(_rows_at(earlier), _rows_at(later), strict=True)

    def _membership(self, known: Row, row: Row, index: int) -> Membership | None:
        if row["sequence"] in self.undated:  # its timestamp is only the time of reading
            row["timestamp"] = known["timestamp"]
        ignored = {"run_id": None, "sequence": None}
        extra = {} if known | ignored == row | ignored else differences(known, row)
        if not extra and known["run_id"] == self.run_id:
            return None
        return Membership(
            run_id=self.run_id, record_index=index, event_id=row["event_id"], fields=extra
        )

    def _reject(self, order: int, reason: str, index: int) -> Reject:
        file, line, raw = self.sources.of(order)
        return Reject(
            run_id=self.run_id, record_index=index, file=file, line=line, reason=reason, raw=raw
        )


def _rows_at(places: Sequence[tuple[pa.Table, int]]) -> Iterator[Row]:
    """Yield the row at each (table, index), converting many at once."""
    for start in range(0, len(places), _COMPARED_AT_ONCE):
        chunk = places[start : start + _COMPARED_AT_ONCE]
        wanted: dict[int, tuple[pa.Table, list[int]]] = {}
        for table, index in chunk:
            wanted.setdefault(id(table), (table, []))[1].append(index)
        rows = {key: iter(table.take(at).to_pylist()) for key, (table, at) in wanted.items()}
        yield from (next(rows[id(table)]) for table, _ in chunk)


def differences(known: Row, row: Row) -> dict[str, Any]:
    before, after = from_row(known), from_row(row)
    extra = {name: value for name, value in after.items() if value != before[name]}
    extra.pop("run_id", None)
    if extra.get("context", "") is None:  # a record that leaves it to the trace
        del extra["context"]
    return extra
