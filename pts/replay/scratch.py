"""A warehouse in a temporary folder that also reads the runs before one of another warehouse."""

from dataclasses import fields
from pathlib import Path

from pts.replay.changes import Run, refuse_other_run
from pts.schema.records import Manifest, RunRecord
from pts.store.ledger import Segment
from pts.store.run_index import run_index
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer


class Scratch(Warehouse):
    admitted: Run | None = None
    """The manifest that the run has now."""

    def __init__(self, folder: Path, original: Warehouse, run: Run) -> None:
        super().__init__(folder)
        self._original, self._run = original, run
        index = run_index(original)
        self._earlier = set(index.run_ids[: run["run_number"] - 1])
        self._borrowed = [s for s in index.segments if s.run_id in self._earlier]
        self._first_sequence = original.next_sequence()
        # Runners then take the run as begun, and keep its date, which a chat template may print.
        begun = RunRecord(
            **{field.name: run[field.name] for field in fields(Manifest)},
            status="running",
            error=None,
            recorded_at=run["started_at"],
        )
        Writer(self).append(run["run_id"], [begun])

    def segments(self) -> list[Segment]:
        return [*self._borrowed, *super().segments()]

    def file(self, segment: Segment) -> str:
        is_borrowed = segment.run_id in self._earlier
        return self._original.file(segment) if is_borrowed else super().file(segment)

    def next_sequence(self) -> int:
        return self._first_sequence + super().next_sequence()

    def admit(self, manifest: Manifest) -> None:
        self.admitted = vars(manifest)
        refuse_other_run(self._run, self.admitted)
