"""A bare DuckDB connection, and what its errors mean."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from pts.errors import PtsError, first_line
from pts.store.warehouse import DAMAGED, Warehouse

Connection = duckdb.DuckDBPyConnection

# The last two come when DuckDB's own message quotes bytes that are no text.
_READ_ERRORS = (duckdb.Error, RuntimeError, UnicodeDecodeError)
_NOT_OF_THE_DATA = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException),
    duckdb.InterruptException,
)


def reading_connection() -> Connection:
    """Return one for queries that create nothing. They share a database, which is slow to start."""
    return _without_progress(_shared(os.getpid()).cursor())


@cache
def _shared(process: int) -> Connection:
    connection = blank_connection()
    connection.execute("set enable_external_file_cache = false")  # a staged file's name recurs
    return connection


def blank_connection() -> Connection:
    # DuckDB's default is to spill large sorts into ./.tmp, which may be read-only.
    spill = Path(tempfile.gettempdir()) / f"pts-{os.urandom(8).hex()}"
    return _without_progress(duckdb.connect(config={"temp_directory": str(spill)}))


def _without_progress(connection: Connection) -> Connection:
    with suppress(duckdb.InvalidInputException):  # in a notebook with no widgets, where it is off
        connection.execute("set enable_progress_bar = false")
    return connection


def fetch(connection: Connection, query: str, *parameters: Any) -> list[dict[str, Any]]:
    """Run one of our own queries and return its rows by column name."""
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


@contextmanager
def explain_read_errors(
    warehouse: Warehouse, tables: Collection[str], run_ids: Collection[str] | None = None
) -> Iterator[None]:
    """DuckDB seldom names the file that it cannot decode, so the hashes are asked."""
    try:
        yield
    except _READ_ERRORS as error:
        if DAMAGED in str(error):
            raise PtsError(str(error).partition("Error: ")[2].splitlines()[0]) from error
        if not isinstance(error, _NOT_OF_THE_DATA):
            read = (s for s in warehouse.segments() if s.table in tables)
            warehouse.files(
                (s for s in read if run_ids is None or s.run_id in run_ids), by_hash=True
            )
        if isinstance(error, duckdb.IOException):
            raise PtsError(first_line(error)) from error
        raise
