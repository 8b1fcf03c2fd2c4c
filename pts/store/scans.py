"""SQL that reads segments."""

import json
import os
from collections.abc import Sequence

from pts.schema.tables import Table
from pts.sql import literal

_SCHEMA_TYPE = "map(varchar, struct(name varchar, type varchar, default_value varchar))"


def scan(table: Table, files: Sequence[str], *, rows: int = 0, with_filename: bool = False) -> str:
    """Return a query for the rows of `files`, with the table's columns even if there are none.

    A segment from before a column was declared gives null for it. Stating the schema does that
    without `union_by_name`, which would open every file each time that a view is bound.
    DuckDB then takes each table for one row, so it needs `rows` to plan a join.
    """
    kinds = {**table.columns, **({"filename": "varchar"} if with_filename else {})}
    if not files:
        nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in kinds.items())
        return f"select {nulls} where false"
    values = {name: f'"{name}"::json' for name, kind in kinds.items() if kind == "json"}
    values |= _run_id_in_name(files)
    columns = ", ".join(f'{values[n]} as "{n}"' if n in values else f'"{n}"' for n in kinds)
    # One cast of text binds faster than a map of struct expressions, and each view binds it again.
    schema = ", ".join(
        f'{name}={{name: {name}, type: "{kind.replace("json", "varchar")}", default_value: NULL}}'
        for name, kind in table.columns.items()
    )
    options = f"schema = '{{{schema}}}'::{_SCHEMA_TYPE}, hive_partitioning = false"
    options += f", explicit_cardinality = {rows}" if rows else ""
    return f"select {columns} from read_parquet({_paths(files)}, {options})"


def _paths(files: Sequence[str]) -> str:
    """DuckDB takes a struct's path as it is. A plain one is a glob, so st[1]/ would read st1/.

    Each query binds this list again, which is quicker for one short text than for many long ones.
    """
    start = os.path.commonprefix(list(files))  # noqa: RUF071 (commonpath would respell it)
    ends = literal(json.dumps([file.removeprefix(start) for file in files]))
    path = f"{literal(start)} || ending"
    return f"list_transform({ends}::json::varchar[], lambda ending: {{filename: {path}}})"


def _run_id_in_name(files: Sequence[str]) -> dict[str, str]:
    """Read `run_id` off the folder's name, so that a filter on it opens only that run's files."""
    places = {(file.rfind("/r-") + 3, file.rfind("/")) for file in files}
    start, end = min(places)
    if len(places) > 1 or not all(file.endswith(".parquet") for file in files):
        return {}
    return {"run_id": f"substr(filename, {start + 1}, {end - start})"}
