"""Finding a run (by its name, a prefix of its id, or as `latest`) and reading its rows."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from pts.errors import PtsError
from pts.schema.tables import EVENT_TABLES, TABLES
from pts.store.catalog import open_views
from pts.store.duck import Connection, explain_read_errors, fetch, reading_connection
from pts.store.run_index import ADDS_TO_SOURCE, BRINGS_EVENTS, OF_RUNS, run_index
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    import pyarrow as pa

    from pts.schema.records import Record

_R = TypeVar("_R", bound="Record")
_T = TypeVar("_T")

_LISTED = WeakKeyDictionary[Warehouse, tuple[int, dict[str, dict[str, Any]]]]()
"""Each handle's last listing, which holds until a run has another status or label."""

_NOT_BY_UNIT = ("rollouts", "samples", "run_labels")


def list_runs(warehouse: Warehouse, around: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """Return rows of the `runs` view in the order that they started: by default, all in use.

    `around` asks only for those that a query on these runs may need.
    """
    index = run_index(warehouse)
    known, wanted = sum(len(index.by_table[table]) for table in OF_RUNS), index.read_with(around)
    if warehouse not in _LISTED or _LISTED[warehouse][0] != known:
        _LISTED[warehouse] = known, {}
    listed = _LISTED[warehouse][1]
    if not listed.keys() >= wanted:
        with open_views(warehouse, ["runs"], around) as connection:
            listed |= {row["run_id"]: row for row in fetch(connection, "from runs")}
    return [_parsed(listed[id_]) for id_ in index.run_ids if id_ in wanted and id_ in listed]


def find_run(warehouse: Warehouse, name: str, *, or_retracted: bool = False) -> dict[str, Any]:
    index = run_index(warehouse)
    run_id = index.find(name)
    if not or_retracted:
        index.refuse_retracted(run_id)
    for run in (run for run in list_runs(warehouse, [run_id]) if run["run_id"] == run_id):
        return run
    raise PtsError(f"run {run_id[:12]} has no manifest in {warehouse.path}")


def _parsed(row: dict[str, Any]) -> dict[str, Any]:
    """A run whose manifest is damaged has no settings."""
    return row | {name: json.loads(row[name] or "{}") for name in ("settings", "packages")}


def run_with_effects(warehouse: Warehouse, name: str) -> dict[str, Any]:
    """Return the named run or, if that only adds to another's tokens and sentences, that one."""
    run = find_run(warehouse, name)
    while run["kind"] in ADDS_TO_SOURCE and run["source_run_id"]:
        run = find_run(warehouse, run["source_run_id"])
    return run


def last_run_with(warehouse: Warehouse, kinds: Sequence[str], noun: str) -> str:
    """Return the id of the last run to have stored events of these kinds."""
    index = run_index(warehouse)
    holders = index.holders(*kinds) - index.retracted
    for run_id in filter(holders.__contains__, reversed(index.run_ids)):
        return run_id
    raise PtsError(f"no run in {warehouse.path} has {noun}")


def earlier_attempt(warehouse: Warehouse, run_id: str) -> dict[str, Any]:
    """Return the run's row if it has begun. Refuse one whose exported events were imported here."""
    index = run_index(warehouse)
    index.refuse_retracted(run_id)
    warehouse.files(segment for segment in index.segments if segment.run_id == run_id)
    runs = list_runs(warehouse)
    earlier = next((run for run in runs if run["run_id"] == run_id), {})
    imports = {run["run_id"] for run in runs if run["kind"] in BRINGS_EVENTS}
    for table in EVENT_TABLES if earlier.get("status") != "complete" else ():
        own = (s for s in index.by_table[table.name] if s.run_id in imports)
        if files := [warehouse.file(segment) for segment in own if not warehouse.damage(segment)]:
            query = f"select run_id from ({scan(table, files)}) where origin_run_id = ? limit 1"
            with reading_connection() as connection, explain_read_errors(warehouse, [table.name]):
                for row in fetch(connection, query, run_id):
                    raise PtsError(
                        f"this run's events were already imported, as run {row['run_id'][:12]}, "
                        "and would be stored twice; retract that, or use another --warehouse"
                    )
    return earlier


def units_done(warehouse: Warehouse, run_id: str) -> int:
    """Return how many units a run has finished. It stores them in order, after their rollouts."""
    own = (s for s in warehouse.segments() if s.run_id == run_id and s.table not in _NOT_BY_UNIT)
    return max((segment.units[1] + 1 for segment in own if segment.units), default=0)


def run_rows(
    warehouse: Warehouse, run_id: str, table: str, columns: str, *, question: int | None = None
) -> list[dict[str, Any]]:
    """Return a run's committed rows, or those of one question.

    Of a table with no `question_index`, that gives all the rows of the segments that may hold it.
    """
    return _read(fetch, warehouse, run_id, table, columns, question) or []


def run_table(
    warehouse: Warehouse, run_id: str, table: str, columns: str, question: int
) -> "pa.Table | None":
    """Return the same in Arrow, or None if no segment may hold any."""
    return _read(
        lambda c, query: c.sql(query).to_arrow_table(), warehouse, run_id, table, columns, question
    )


def _read(
    read: Callable[[Connection, str], _T],
    warehouse: Warehouse,
    run_id: str,
    table: str,
    columns: str,
    question: int | None,
) -> _T | None:
    files = warehouse.files(
        segment
        for segment in warehouse.segments()
        if (segment.table, segment.run_id) == (table, run_id)
        and segment.may_hold(None if question is None else (question, question))
    )
    if not files:
        return None
    query = f"select {columns} from ({scan(TABLES[table], files)})"
    if question is not None and "question_index" in TABLES[table].columns:
        query += f" where question_index = {question:d}"
    with reading_connection() as connection, explain_read_errors(warehouse, [table]):
        return read(connection, query)


def run_records(
    warehouse: Warehouse, run_id: str, kind: type[_R], question: int | None = None
) -> list[_R]:
    """Return the same rows as records."""
    names = ", ".join(f'"{field.name}"' for field in fields(kind))
    rows = run_rows(warehouse, run_id, kind.table, names, question=question)
    build: Callable[..., _R] = kind
    types = TABLES[kind.table].columns
    return [build(**{k: _field(v, types[k]) for k, v in row.items()}) for row in rows]


def _field(value: Any, column_type: str) -> Any:
    if column_type == "json" and value is not None:
        return json.loads(value)
    return tuple(value) if isinstance(value, list) else value
