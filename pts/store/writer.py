"""The commit protocol.

Under the lock: drop rows that are already stored, write segments to `staging/` and fsync them,
append one ledger line, then rename them into place. The ledger line is the moment of commit.
Whoever takes the lock next moves what the ledger lists and deletes the rest, so a commit over
several tables is whole or absent after any crash.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pts.errors import PtsError, brief
from pts.schema.arrivals import measured_difference
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Record
from pts.schema.rows import Row, table_of, to_arrow, to_row
from pts.schema.tables import EVENT_TABLES, FORMAT_VERSION, TABLES, Table
from pts.store.catalog import blank_connection, fetch, scan
from pts.store.files import explain_write_errors, replace_file, sync_folder
from pts.store.ledger import Segment
from pts.store.warehouse import FORMAT_FILE, Warehouse

Units = tuple[int, int]

# Rows are renamed into place after those that they refer to, for readers that use a glob.
_PUBLISH_ORDER = {"runs": 0, "rollouts": 1, "traces": 2, "questions": 4}
_EVENT_ORDER = 3


class Writer:
    """Appends to a warehouse, and creates it at the first commit."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self._root = warehouse.path
        self._staged: list[Segment] | None = None
        self._next_sequence = 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the lock, and commit all appends inside together. Nested calls join the outer."""
        if self._staged is not None:
            yield
            return
        with explain_write_errors(self._root):
            (self._root / "staging").mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / ".lock"):
                self._create()
                self._settle()
                self._next_sequence = sum(
                    segment.rows
                    for segment in self.warehouse.segments()
                    if segment.table in TABLES and "sequence" in TABLES[segment.table].columns
                )
                self._staged = []
                try:
                    yield
                    self._commit(self._staged)
                finally:
                    self._staged = None
                    self._settle()

    def append(
        self,
        run_id: str,
        records: Iterable[Record | CausalReasoningEvent],
        *,
        units: Units | None = None,
    ) -> int:
        """Store those of `records` that the run does not hold yet, and return how many.

        `units` is the range of the run's units of work that they belong to. With it, only the
        segments of those units are checked for repeats, so a commit does not slow as a run grows.
        """
        by_table: dict[str, list[tuple[int, Row]]] = {}
        for order, record in enumerate(records):
            row = to_row(record)
            row["run_id"] = run_id
            by_table.setdefault(table_of(record), []).append((order, row))
        with self.transaction():
            new = {
                name: self._unstored(TABLES[name], run_id, rows, units)
                for name, rows in by_table.items()
            }
            numbered = [p for name in new if "sequence" in TABLES[name].columns for p in new[name]]
            for _, row in sorted(numbered, key=lambda pair: pair[0]):
                row["sequence"] = self._next_sequence
                self._next_sequence += 1
            for name, rows in new.items():
                if rows:
                    arrow = to_arrow(name, [row for _, row in rows])
                    self._stage(TABLES[name], run_id, arrow, units)
        return sum(len(rows) for rows in new.values())

    def lookup(
        self,
        table: Table,
        keys: dict[str, list[Any]],
        *,
        columns: Sequence[str] | None = None,
        run_id: str | None = None,
        units: Units | None = None,
    ) -> list[Row]:
        """Return the stored rows, this transaction's included, that match a row of `keys`."""

        def wanted(segment: Segment) -> bool:
            in_run = run_id is None or segment.run_id == run_id
            return segment.table == table.name and in_run and segment.may_hold(units)

        files = self.warehouse.files(filter(wanted, self.warehouse.segments()))
        files += [f"{self._root}/{s.staged_path}" for s in self._staged or () if wanted(s)]
        if not files:
            return []
        with blank_connection() as connection:
            connection.register("wanted", pa.table(keys))
            rows = f"({scan(table, files)}) semi join wanted using ({', '.join(keys)})"
            return fetch(connection, f"select {', '.join(columns or '*')} from {rows}")

    def _unstored(
        self, table: Table, run_id: str, rows: list[tuple[int, Row]], units: Units | None
    ) -> list[tuple[int, Row]]:
        keys = {name: [row[name] for _, row in rows] for name in table.key}
        stored = self.lookup(
            table, keys, columns=(*table.key, *table.measured), run_id=run_id, units=units
        )
        seen = {tuple([row[name] for name in table.key]): row for row in stored}
        new = []
        for order, row in rows:
            key = tuple([row[name] for name in table.key])
            first = seen.setdefault(key, row)
            if first is row:
                new.append((order, row))
            elif difference := measured_difference(table, first, row):
                raise PtsError(
                    f"run {run_id[:12]} already holds {table.name} {brief(key, 100)} with "
                    f"{difference}; is another copy running with other threads or batch size?"
                )
        return new

    def _stage(self, table: Table, run_id: str, rows: pa.Table, units: Units | None) -> None:
        assert self._staged is not None
        name = f"{len(self.warehouse.ledger.commits):08d}-{len(self._staged):04d}"
        path = f"{table.folder}/r-{run_id}/{name}.parquet"
        segment = Segment(table.name, run_id, path, len(rows), 0, "", units)
        content = _encode(table, rows)
        with (self._root / segment.staged_path).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self._staged.append(
            segment._replace(size=len(content), sha256=hashlib.sha256(content).hexdigest())
        )

    def _commit(self, staged: list[Segment]) -> None:
        if staged:
            sync_folder(self._root / "staging")
            ordered = sorted(staged, key=lambda s: _PUBLISH_ORDER.get(s.table, _EVENT_ORDER))
            self.warehouse.ledger.append(ordered)

    def _create(self) -> None:
        if not self.warehouse.exists():
            self.warehouse.ledger.path.touch()
            with replace_file(self._root / FORMAT_FILE) as file:
                file.write(json.dumps({"format": FORMAT_VERSION}).encode() + b"\n")
            sync_folder(self._root)

    def _settle(self) -> None:
        """Move the last commit's segments into place, and delete any that were not committed."""
        ledger = self.warehouse.ledger
        ledger.refresh()
        for segment in ledger.commits[-1] if ledger.commits else ():
            staged, final = self._root / segment.staged_path, self._root / segment.path
            if staged.exists():
                changed = 1 if final.parent.exists() else segment.path.count("/") + 1
                final.parent.mkdir(parents=True, exist_ok=True)
                staged.replace(final)
                for folder in final.parents[:changed]:
                    sync_folder(folder)
        for leftover in (self._root / "staging").glob("*.staged"):
            leftover.unlink()


def _encode(table: Table, rows: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    # A bloom filter on the id lets `get` skip all but one segment.
    bloom = {"event_id": {"ndv": len(rows), "fpp": 0.001}} if table in EVENT_TABLES else None
    # Token lists stay plain, where zstd finds the prefix that a batch of rollouts repeats.
    dictionary = [name for name, kind in table.columns.items() if not kind.endswith("[]")]
    pq.write_table(
        rows, sink, compression="zstd", use_dictionary=dictionary, bloom_filter_options=bloom
    )
    return sink.getvalue()
