"""A run's life in the store: its status rows, and buffered appends."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import pyarrow as pa
from filelock import FileLock, Timeout

from pts.errors import PtsError, first_line
from pts.schema.batches import RecordBatch
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Manifest, Record, RunRecord, Status
from pts.store.files import explain_write_errors
from pts.store.run_index import run_index
from pts.store.runs import run_rows
from pts.store.warehouse import Warehouse
from pts.store.writer import Units, Writer

COMMIT_SECONDS = 10.0
COMMIT_ROWS = 20_000


def _lock(warehouse: Warehouse, run_id: str) -> FileLock:
    return FileLock(warehouse.path / ".locks" / run_id)


def is_at_work(warehouse: Warehouse, run_id: str) -> bool:
    """Say whether a process has the run. One that was killed could not record its end."""
    try:
        with _lock(warehouse, run_id).acquire(blocking=False):
            return False
    except OSError:  # which a timeout is; in a read-only folder nothing can be told
        return True


class RunWriter:
    """Marks a run `running`, and on exit `complete`, `stopped`, `interrupted` or `failed`.

    What one call to `add` brings is committed together. A complete run stays complete. A second
    process with the same run waits on entry for the first, so read what is stored only after it.
    """

    def __init__(self, writer: Writer, manifest: Manifest) -> None:
        self.writer = writer
        self.manifest = manifest
        self.run_id = manifest.run_id
        self._buffer, self._units = RecordBatch(self.run_id), dict[str, Units]()
        self.shortfall: str | None = None
        """Why the run is not whole, if it ends without an error but should not be trusted."""
        self.stopped_by: str | None = None
        """The flag at which it ends early, to be taken up later."""
        self._committed_at = time.monotonic()
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self.writer.warehouse.admit(self.manifest)
        run_index(self.writer.warehouse).refuse_retracted(self.run_id)
        with ExitStack() as held:
            if not self.writer.holds_lock:  # the run's lock is always taken before the writers'
                self._take_turn(held)
            self.mark("running")
            self._held = held.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._held:
            self._finish(error)

    def _take_turn(self, held: ExitStack) -> None:
        folder, name = self.writer.warehouse.path, self.run_id[:12]
        lock = _lock(self.writer.warehouse, self.run_id)
        with explain_write_errors(folder):
            try:
                held.enter_context(lock.acquire(blocking=False))
                return
            except Timeout:
                logging.getLogger("pts").warning("Another process has run %s; waiting.", name)
                held.enter_context(lock.acquire())
        for row in self.stored("runs", "batch_size, threads")[-1:]:
            if (row["batch_size"], row["threads"]) != (
                self.manifest.batch_size,
                self.manifest.threads,
            ):
                raise PtsError(
                    f"another process began run {name} with other batches or threads; "
                    "repeat the command to go on from there"
                )

    def _finish(self, error: BaseException | None) -> None:
        if error is None:
            self.flush()
            ending: Status = "stopped" if self.stopped_by else "complete"
            self.mark("failed" if self.shortfall else ending, self.shortfall or self.stopped_by)
            return
        # On a full disk these fail too, and the first error is the one to report.
        with suppress(PtsError):
            self.flush()
        with suppress(PtsError):
            if isinstance(error, KeyboardInterrupt):
                self.mark("interrupted")
            else:
                self.mark("failed", first_line(error))

    def add(self, *records: Record | CausalReasoningEvent, unit: int) -> None:
        batch = RecordBatch(self.run_id)
        batch.add(*records)
        self.add_tables(batch.tables(), units=(unit, unit))

    def add_tables(self, tables: Mapping[str, pa.Table], *, units: Units) -> None:
        """Add the tables of a `RecordBatch`, whose rows are of this range of units."""
        self._buffer.extend(tables)
        for name in tables:
            first, last = self._units.get(name, units)
            self._units[name] = min(first, units[0]), max(last, units[1])
        waited = time.monotonic() - self._committed_at
        if waited >= COMMIT_SECONDS or len(self._buffer) >= COMMIT_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._units:
            self.writer.append_tables(self.run_id, self._buffer.tables(), units=self._units)
        self._buffer, self._units = RecordBatch(self.run_id), {}
        self._committed_at = time.monotonic()

    def mark(self, status: Status, error: str | None = None) -> None:
        with self.writer.transaction():
            if all(row["status"] != "complete" for row in self.stored("runs", "status")):
                record = RunRecord(
                    **vars(self.manifest), status=status, error=error, recorded_at=datetime.now(UTC)
                )
                self.writer.append(self.run_id, [record])

    def stored(
        self, table: str, columns: str, *, question: int | None = None
    ) -> list[dict[str, Any]]:
        return run_rows(self.writer.warehouse, self.run_id, table, columns, question=question)
