"""DuckDB connections to a warehouse.

Views are made in memory on each open, over the absolute paths that the ledger lists. A saved
catalog would resolve paths against the working directory and could read the wrong store.
"""

import glob
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from pts import sql
from pts.errors import PtsError, first_line
from pts.schema.tables import EVENT_TABLES, TABLES, Table
from pts.store.ledger import Segment
from pts.store.warehouse import PathLike, Warehouse

Connection = duckdb.DuckDBPyConnection

_ALL_KINDS = "events"
"""The stored view over every event table, so that no SQL has to list the kinds."""

_SCHEMA_TYPE = "map(varchar, struct(name varchar, type varchar, default_value varchar))"

# The last two come when DuckDB's own message quotes bytes that are no text.
_READ_ERRORS = (duckdb.Error, RuntimeError, UnicodeDecodeError)
_NOT_OF_THE_DATA = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException),
    duckdb.InterruptException,
)


def connect(path: PathLike | None = None) -> Connection:
    """Return a DuckDB connection with the views, over what is committed at this moment."""
    return connect_views(Warehouse.open(path))


def connect_views(warehouse: Warehouse, names: Sequence[str] | None = None) -> Connection:
    """Connect with the named views and those that they read; by default, all."""
    connection = blank_connection()
    try:
        connection.execute(views_script(warehouse, names))
    except _READ_ERRORS as error:
        warehouse.refuse_damage(_tables_behind(names))
        raise PtsError(f"cannot open {warehouse.path}: {first_line(error)}") from error
    return connection


@contextmanager
def open_views(warehouse: Warehouse, names: Sequence[str] | None = None) -> Iterator[Connection]:
    """The same for the length of a block, in which a damaged segment is named."""
    with (
        connect_views(warehouse, names) as connection,
        explain_read_errors(warehouse, _tables_behind(names)),
    ):
        yield connection


def _tables_behind(names: Sequence[str] | None) -> set[str]:
    if names is None:
        return {*TABLES, _ALL_KINDS}
    tables = {table for definition in sql.definitions(names) for table in definition.tables}
    tables |= {name.removeprefix("stored.") for name in names if name.startswith("stored.")}
    return tables | ({table.name for table in EVENT_TABLES} if _ALL_KINDS in tables else set())


def blank_connection() -> Connection:
    # DuckDB's default is to spill large sorts into ./.tmp, which may be read-only.
    spill = Path(tempfile.gettempdir()) / f"pts-{os.urandom(8).hex()}"
    connection = duckdb.connect(config={"temp_directory": str(spill)})
    connection.execute("set enable_progress_bar = false")
    return connection


def views_script(warehouse: Warehouse, names: Sequence[str] | None = None) -> str:
    """Return the SQL that creates the views, for any DuckDB client."""
    by_table: dict[str, list[Segment]] = {name: [] for name in TABLES}
    for segment in warehouse.segments():
        by_table.setdefault(segment.table, []).append(segment)
    definitions, needed = sql.definitions(names), _tables_behind(names)
    statements = ["create schema if not exists stored;"]
    for name, table in TABLES.items():
        if name in needed:
            source = scan(table, warehouse.files(by_table[name]))
            statements.append(f"create or replace view stored.{name} as {source};")
            statements.append(
                f"comment on view stored.{name} is 'One row per stored row of {table.folder}/.';"
            )
    if _ALL_KINDS in needed:
        kinds = " union all by name ".join(f"from stored.{table.name}" for table in EVENT_TABLES)
        statements.append(f"create or replace view stored.{_ALL_KINDS} as {kinds};")
        statements.append(f"comment on view stored.{_ALL_KINDS} is 'One row per stored event.';")
    return "\n".join([*statements, *(definition.script for definition in definitions)])


def scan(table: Table, files: Sequence[str], *, with_filename: bool = False) -> str:
    """Return a query for the rows of `files`, with the table's columns even if there are none.

    A segment from before a column was declared gives null for it. Stating the schema does that
    without `union_by_name`, which would open every file each time that a view is bound.
    """
    kinds = {**table.columns, **({"filename": "varchar"} if with_filename else {})}
    if not files:
        nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in kinds.items())
        return f"select {nulls} where false"
    columns = ", ".join(
        f'"{name}"::json as "{name}"' if kind == "json" else f'"{name}"'
        for name, kind in kinds.items()
    )
    # One cast of text binds faster than a map of struct expressions, and each view binds it again.
    schema = ", ".join(
        f'{name}={{name: {name}, type: "{kind.replace("json", "varchar")}", default_value: NULL}}'
        for name, kind in table.columns.items()
    )
    # Unescaped, a warehouse at st[1]/ would read st1/.
    paths = ", ".join(sql.literal(glob.escape(file)) for file in files)
    options = f"schema = '{{{schema}}}'::{_SCHEMA_TYPE}, hive_partitioning = false"
    return f"select {columns} from read_parquet([{paths}], {options})"


def fetch(connection: Connection, query: str, *parameters: Any) -> list[dict[str, Any]]:
    """Run one of our own queries and return its rows by column name."""
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


@contextmanager
def explain_read_errors(warehouse: Warehouse, tables: Collection[str]) -> Iterator[None]:
    """DuckDB seldom names the file that it cannot decode, so the hashes are asked."""
    try:
        yield
    except _READ_ERRORS as error:
        if not isinstance(error, _NOT_OF_THE_DATA):
            warehouse.refuse_damage(tables)
        if isinstance(error, duckdb.IOException):
            raise PtsError(first_line(error)) from error
        raise
