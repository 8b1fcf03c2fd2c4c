"""The commit protocol.

Under the lock: drop rows that are already stored, write segments to `staging/` and fsync them,
append one ledger line, then rename them into place. The ledger line is the moment of commit.
Whoever takes the lock next moves what the ledger lists and deletes the rest, so a commit over
several tables is whole or absent after any crash.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from pts.errors import PtsError, brief
from pts.schema.arrivals import measured_difference
from pts.schema.batches import RecordBatch
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Record
from pts.schema.tables import EVENT_TABLES, FORMAT_VERSION, TABLES, Table
from pts.store.duck import explain_read_errors, reading_connection
from pts.store.files import explain_write_errors, replace_file, sync_folder
from pts.store.id_index import IdIndex
from pts.store.ledger import Segment
from pts.store.run_index import run_index
from pts.store.scans import scan
from pts.store.warehouse import FORMAT_FILE, Warehouse

Units = tuple[int, int]

# Rows are renamed into place after those that they refer to, for readers that use a glob.
_PUBLISH_ORDER = {"runs": 0, "rollouts": 1, "traces": 2, "questions": 4}
_EVENT_ORDER = 3
_INDEX_FROM = 1000  # for fewer ids, a scan costs less than building the index
_GROUP_ROWS = 32_768
_LOOKED_UP = {
    **dict.fromkeys((*(table.name for table in EVENT_TABLES), "memberships"), ("event_id",)),
    "links": ("source_event_id", "target_event_id"),
}


class Writer:
    """Appends to a warehouse, and creates it at the first commit."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self._root = warehouse.path
        self._staged: list[Segment] | None = None
        self.next_sequence = 0
        self._index, self._ids_asked = IdIndex(), 0

    @property
    def holds_lock(self) -> bool:
        return self._staged is not None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the lock, and commit all appends inside together. Nested calls join the outer."""
        if self.holds_lock:
            yield
            return
        with explain_write_errors(self._root):
            (self._root / "staging").mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / ".lock"):
                self._create()
                self._settle()
                self.next_sequence = self.warehouse.next_sequence()
                self._staged = []
                try:
                    yield
                    self._commit(self._staged)
                except BaseException:
                    self._index = IdIndex()  # the names of staged segments will be used again
                    raise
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
        batch = RecordBatch(run_id)
        batch.add(*records)
        return self.append_tables(run_id, batch.tables(), units=units)

    def append_tables(
        self,
        run_id: str,
        tables: Mapping[str, pa.Table],
        *,
        units: Units | dict[str, Units] | None = None,
    ) -> int:
        """Store the rows of a `RecordBatch` that the run does not hold yet; return how many.

        `units` is the range of the run's units of work that they, or each table's, belong to. Only
        those units' segments are checked for repeats, so a commit does not slow as a run grows.
        """
        of = {name: units[name] if isinstance(units, dict) else units for name in tables}
        with self.transaction():
            new = {n: self.unstored(TABLES[n], run_id, rows, of[n]) for n, rows in tables.items()}
            for name, rows in self._numbered(new).items():
                if len(rows):
                    self._stage(TABLES[name], run_id, rows, of[name])
        return sum(map(len, new.values()))

    def copy_in(self, table: Table, run_id: str, rows: pa.Table, units: Units | None) -> None:
        """Store another warehouse's rows as they are, with the sequence numbers that they have."""
        with self.transaction():
            self._stage(table, run_id, rows, units)
            self.next_sequence += len(rows) * ("sequence" in table.columns)

    def stored_events(self, ids: Sequence[str], *, staged: bool = True) -> list[pa.Table]:
        """Return these events' rows in the runs in use. `staged` includes this commit's."""
        kinds = {table.name for table in EVENT_TABLES}
        retracted = run_index(self.warehouse).retracted
        in_use = self._segments(lambda s: s.table in kinds and s.run_id not in retracted)
        segments = {
            s.path: (s, file) for s, file in in_use if staged or not file.endswith(".staged")
        }
        self._ids_asked += len(ids)
        if not segments:
            return []
        if self._ids_asked >= _INDEX_FROM:
            files = {path: file for path, (_, file) in segments.items()}
            likely = self._index.candidates(ids, files)
            segments = {path: found for path, found in segments.items() if path in likely}
        found = []
        for table in EVENT_TABLES:
            if files_of_kind := [file for s, file in segments.values() if s.table == table.name]:
                keys = pa.table({"event_id": pa.array(ids, pa.string())})
                found.append(self._matching(table, files_of_kind, keys, list(table.columns)))
        return found

    def _segments(self, is_wanted: Callable[[Segment], bool]) -> Iterator[tuple[Segment, str]]:
        committed = list(filter(is_wanted, self.warehouse.segments()))
        yield from zip(committed, self.warehouse.files(committed), strict=True)
        for segment in filter(is_wanted, self._staged or ()):
            yield segment, f"{self._root}/{segment.staged_path}"

    def _matching(
        self, table: Table, files: list[str], keys: pa.Table, columns: list[str]
    ) -> pa.Table:
        with reading_connection() as connection, explain_read_errors(self.warehouse, [table.name]):
            connection.register("wanted", keys)
            names = ", ".join(f'"{name}"' for name in columns)
            same = " and ".join(
                f'own."{k}" is not distinct from wanted."{k}"' for k in keys.column_names
            )
            return connection.sql(
                f"select {names} from ({scan(table, files)}) as own semi join wanted on {same}"
            ).to_arrow_table()

    def unstored(self, table: Table, run_id: str, rows: pa.Table, units: Units | None) -> pa.Table:
        """Return the rows whose keys the run does not hold. Other values are an error."""

        def may_repeat(segment: Segment) -> bool:
            is_own = (segment.table, segment.run_id) == (table.name, run_id)
            return is_own and segment.may_hold(units)

        files = [file for _, file in self._segments(may_repeat)]
        keys, columns = rows.select(table.key), [*table.key, *table.measured]
        # Keys alone are read first, since a rollout's tokens are thousands of times as large.
        repeats = files and len(self._matching(table, files, keys, list(table.key)))
        stored = self._matching(table, files, keys, columns).to_pylist() if repeats else []
        names = list(zip(*(column.to_pylist() for column in keys.columns), strict=True))
        if not stored and len(set(names)) == len(names):
            return rows
        seen = {tuple(row[name] for name in table.key): row for row in stored}
        is_new = []
        for key, row in zip(names, rows.select(columns).to_pylist(), strict=True):
            first = seen.setdefault(key, row)
            is_new.append(first is row)
            if difference := measured_difference(table, first, row):
                raise PtsError(
                    f"run {run_id[:12]} already holds {table.name} {brief(key, 100)} with "
                    f"{difference}; is another copy running with other threads or batch size?"
                )
        return rows.filter(is_new)

    def _numbered(self, tables: dict[str, pa.Table]) -> dict[str, pa.Table]:
        """Give rows the warehouse's next sequence numbers, in the order that their own give."""
        ordered = {name: rows for name, rows in tables.items() if "sequence" in rows.column_names}
        if not ordered:
            return tables
        orders = np.concatenate([rows["sequence"].to_numpy() for rows in ordered.values()])
        numbers = orders.argsort(kind="stable").argsort(kind="stable") + self.next_sequence
        self.next_sequence += len(numbers)
        for name, rows in ordered.items():
            own, numbers = numbers[: len(rows)], numbers[len(rows) :]
            place = rows.schema.get_field_index("sequence")
            tables[name] = rows.set_column(place, "sequence", pa.array(own, pa.int64()))
        return tables

    def _stage(self, table: Table, run_id: str, rows: pa.Table, units: Units | None) -> None:
        assert self._staged is not None
        name = f"{len(self.warehouse.ledger.commits):08d}-{len(self._staged):04d}"
        path = f"{table.folder}/r-{run_id}/{name}.parquet"
        segment = Segment(table.name, run_id, path, len(rows), 0, "", units)
        if (self._root / path).exists():
            raise PtsError(
                f"{self._root / path} is not in the ledger, which may have been cut short; "
                "see `pts verify`"
            )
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
    # Bloom filters on the ids let `get` skip all but one row group of each table.
    ids = _LOOKED_UP.get(table.name, ())
    bloom = {name: {"ndv": min(len(rows), _GROUP_ROWS), "fpp": 0.001} for name in ids}
    # Token lists stay plain, where zstd finds the prefix that a batch of rollouts repeats.
    dictionary = [name for name, kind in table.columns.items() if not kind.endswith("[]")]
    pq.write_table(
        rows,
        sink,
        compression="zstd",
        row_group_size=_GROUP_ROWS,
        use_dictionary=dictionary,
        bloom_filter_options=bloom or None,
    )
    return sink.getvalue()
