"""DuckDB connections to a warehouse.

Views are made in memory on each open, over the absolute paths that the ledger lists. A saved
catalog would resolve paths against the working directory and could read the wrong store.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from pts import sql
from pts.schema.tables import TABLES
from pts.store.duck import Connection, blank_connection, explain_read_errors
from pts.store.ledger import Segment
from pts.store.run_index import run_index
from pts.store.stored_views import DERIVED, RUN_NAMES, StoredViews, tables_behind
from pts.store.warehouse import PathLike, Warehouse

_RUN_NAMES_TYPE = [
    {"run_id": "varchar", "name": "varchar", "is_latest": "bool", "is_shown": "bool"}
]


def connect(path: PathLike | None = None, *, run: str | None = None) -> Connection:
    """Return a DuckDB connection with the views. Each query sees what is committed as it starts.

    With `run`, a name or id, the views hold only that run and those that it was made from.
    """
    warehouse = Warehouse.open(path)
    run_id = "" if run is None else run_index(warehouse).find(run)
    opened = sql.literal(json.dumps([str(warehouse.path), run_id, os.urandom(8).hex()]))
    connection = blank_connection()
    # DuckDB calls it as it binds a query. A cursor can outlive the connection that holds the
    # function, so that must be one which is never freed.
    connection.create_function("_stored", _stored)
    connection.execute(
        _script(
            None,
            text_of=lambda name: f"_stored({opened}, txid_current()::bigint, '{name}')",
            query_of=lambda name: (
                f"from query(_stored({opened}, txid_current()::bigint, '{name}'))"
            ),
            defer=True,
        )
    )
    return connection


def _stored(opened: str, transaction: int, name: str) -> str:
    return _views_at(opened, _segments_seen(opened, transaction)).query(name)


@lru_cache(maxsize=2**16)
def _segments_seen(opened: str, transaction: int) -> int:
    """All the tables of one transaction are of one moment."""
    return len(_handle(opened).segments())


@lru_cache(maxsize=16)
def _handle(opened: str) -> Warehouse:
    return Warehouse(json.loads(opened)[0])


@lru_cache(maxsize=16)
def _views_at(opened: str, segments: int) -> StoredViews:
    run_id = json.loads(opened)[1]
    return StoredViews(
        _Earlier(_handle(opened), segments), [run_id] if run_id else None, alone=True
    )


class _Earlier(Warehouse):
    """A warehouse as it was when it had so many segments."""

    def __init__(self, now: Warehouse, segments: int) -> None:
        super().__init__(now.path)
        self._segments = now.segments()[:segments]

    def segments(self) -> list[Segment]:
        return self._segments


def connect_views(
    warehouse: Warehouse, names: Sequence[str] | None = None, runs: Collection[str] | None = None
) -> Connection:
    """Connect to what is committed now, with the named views and those that they read.

    Given the ids of `runs`, they hold only what a query on those may need.
    """
    connection = blank_connection()
    connection.execute(_fixed_script(StoredViews(warehouse, runs), names, defer=True))
    return connection


@contextmanager
def open_views(
    warehouse: Warehouse,
    names: Sequence[str] | None = None,
    runs: Collection[str] | None = None,
    *,
    alone: bool = False,
    for_many_queries: bool = False,
) -> Iterator[Connection]:
    """The same for the length of a block, in which a damaged segment is named.

    Planning is most of a query on few rows, and is twice as quick on tables as on files. So
    `for_many_queries` loads the small tables first.
    """
    stored = StoredViews(warehouse, runs, alone=alone)
    loaded = {f"stored.{name}" for name in stored.small()} | {"runs"} if for_many_queries else set()
    with (
        blank_connection() as connection,
        explain_read_errors(warehouse, _stored_behind(names), stored.shown),
    ):
        connection.execute(_fixed_script(stored, names, defer=True, loaded=loaded))
        yield connection


def views_script(warehouse: Warehouse, runs: Collection[str] | None = None) -> str:
    """Return the SQL that creates the views, for any DuckDB client."""
    return _fixed_script(StoredViews(warehouse, runs, alone=True), None, defer=False)


def _fixed_script(
    stored: StoredViews, names: Sequence[str] | None, *, defer: bool, loaded: Collection[str] = ()
) -> str:
    query_of = stored.query
    return _script(names, lambda n: sql.literal(query_of(n)), query_of, defer=defer, loaded=loaded)


def _stored_behind(names: Sequence[str] | None) -> set[str]:
    if names is None:
        return {*TABLES, *DERIVED}
    tables = {table for definition in sql.definitions(names) for table in definition.tables}
    return tables_behind(tables | {n.removeprefix("stored.") for n in names if "stored." in n})


def _script(
    names: Sequence[str] | None,
    text_of: Callable[[str], str],
    query_of: Callable[[str], str],
    *,
    defer: bool,
    loaded: Collection[str] = (),
) -> str:
    """Binding every view takes seconds. With `defer`, each is bound only by a query on it."""
    definitions, needed = sql.definitions(names), _stored_behind(names)
    grains = {name: f"One row per stored row of {table.folder}/." for name, table in TABLES.items()}
    stored = [
        sql.Definition(
            f"stored.{n}", "view", grain, f"create or replace view stored.{n} as {query_of(n)};"
        )
        for n, grain in (grains | DERIVED).items()
        if n in needed
    ]
    statements = ["create schema if not exists stored;"]
    if any("_run_names()" in definition.body for definition in definitions):
        known = f"from_json({text_of(RUN_NAMES)}, '{json.dumps(_RUN_NAMES_TYPE)}')"
        statements.append(f"create or replace macro _run_names() as {known};")
    for own in (*stored, *definitions):
        as_table = own.body.replace("create or replace view", "create table", 1)
        statements.append(as_table if own.name in loaded else own.script(defer=defer))
    return "\n".join(statements)
