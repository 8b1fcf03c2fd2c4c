"""Collects records as Arrow tables, a few hundred at a time.

Python objects take several times the memory of their Arrow form, and converting them while they are
still in the processor's cache is about three times as fast as converting a large batch.
"""

from collections.abc import Mapping

import pyarrow as pa

from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Record
from pts.schema.rows import Row, table_of, to_arrow, to_row

_CHUNK_ROWS = 400


class RecordBatch:
    """In its tables, `sequence` is only an order, which the writer turns into the warehouse's."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._count = 0
        self._rows: dict[str, list[Row]] = {}
        self._chunks: dict[str, list[pa.Table]] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, *records: Record | CausalReasoningEvent, order: int | None = None) -> None:
        for record in records:
            row, name = to_row(record), table_of(record)
            row["run_id"], row["sequence"] = self.run_id, self._count if order is None else order
            self._count += 1
            rows = self._rows.setdefault(name, [])
            rows.append(row)
            if len(rows) >= _CHUNK_ROWS:
                self._convert(name)

    def extend(self, tables: Mapping[str, pa.Table]) -> None:
        """Add another batch's `tables`, after what this one holds."""
        for name, rows in tables.items():
            if name in self._rows:
                self._convert(name)
            if (place := rows.schema.get_field_index("sequence")) >= 0:
                later = pa.array(rows["sequence"].to_numpy() + self._count)
                rows = rows.set_column(place, "sequence", later)
            self._chunks.setdefault(name, []).append(rows)
        self._count += sum(map(len, tables.values()))

    def tables(self) -> dict[str, pa.Table]:
        for name in list(self._rows):
            self._convert(name)
        return {name: pa.concat_tables(chunks) for name, chunks in self._chunks.items()}

    def _convert(self, name: str) -> None:
        chunk = to_arrow(name, self._rows[name])
        self._chunks.setdefault(name, []).append(chunk)
        del self._rows[name]
