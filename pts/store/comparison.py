"""Whether two warehouses hold the same rows for a run and, if not, the first that differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pts.errors import brief
from pts.schema.tables import TABLES, Table
from pts.store.duck import Connection, fetch, reading_connection
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

UNCOMPARED = (
    *("sequence", "timestamp", "latency_seconds", "model_id", "dataset_id"),
    *("source_id", "source_fields", "sampled_tokens"),
)
"""Costs, names that change when a file moves, and columns of a dataset that no result rests on."""
_CAUSES_FIRST = ("rollouts", "samples", "traces", "readout")
ADDED_COLUMNS = b"pts.added_columns"
"""A copied segment names under this key the columns that it got only in being copied."""


def columns_as_stored(schema: pa.Schema) -> set[str]:
    return set(schema.names) - set((schema.metadata or {}).get(ADDED_COLUMNS, b"").decode().split())


@dataclass(frozen=True)
class Comparison:
    rows: dict[str, int]
    """The rows of each table that were found equal."""
    difference: str | None = None


def compare_run(stored: Warehouse, again: Warehouse, run_id: str) -> Comparison:
    counts: dict[str, int] = {}
    with reading_connection() as connection:
        for name in dict.fromkeys((*_CAUSES_FIRST, *TABLES)):
            table = TABLES[name]
            sides = [
                [s for s in warehouse.segments() if (s.table, s.run_id) == (name, run_id)]
                for warehouse in (stored, again)
            ]
            if name in ("runs", "run_labels") or not any(sides):
                continue
            old, new = stored.files(sides[0], by_hash=True), again.files(sides[1])
            if difference := _first_difference(connection, table, old, new):
                return Comparison(counts, difference)
            counts[name] = sum(segment.rows for segment in sides[0])
    return Comparison(counts)


def _first_difference(
    connection: Connection, table: Table, old: Sequence[str], new: Sequence[str]
) -> str | None:
    def packed(names: Sequence[str]) -> str:
        return "struct_pack({})".format(", ".join(f'"{name}"' for name in names))

    # A run cannot differ in a column that was declared after it was stored.
    then = set(table.columns).intersection(
        *(columns_as_stored(pq.read_schema(file)) for file in old)
    )
    values = packed([name for name in table.columns if name in then and name not in UNCOMPARED])
    select = f"select {packed(table.key)} as key, {values} as content from"
    query = f"""
        select coalesce(old.key, new.key) as place, old.content as old, new.content as new
        from ({select} ({scan(table, old)})) as old
        full join ({select} ({scan(table, new)})) as new on old.key is not distinct from new.key
        where old.content is distinct from new.content
        order by old.key is null or new.key is null, place limit 1"""
    for row in fetch(connection, query):
        place = ", ".join(f"{name} {value}" for name, value in row["place"].items())
        return f"{table.name} ({place}): {_describe(row['old'], row['new'])}"
    return None


def _describe(old: dict[str, Any] | None, new: dict[str, Any] | None) -> str:
    if old is None or new is None:
        return "it is new" if old is None else "it was not made again"
    name = next(name for name in old if old[name] != new[name])
    was, now = old[name], new[name]
    if isinstance(was, list) and isinstance(now, list):
        at = next(n for n in range(max(len(was), len(now))) if was[n : n + 1] != now[n : n + 1])
        name, was, now = f"{name} from index {at}", was[at : at + 3], now[at : at + 3]
    return f"{name} was {brief(was, 200)}, and is now {brief(now, 200)}"
