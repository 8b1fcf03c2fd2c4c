"""Finding a run (by id, by a unique prefix, or as `latest`) and reading its rows."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from pts.errors import PtsError, brief
from pts.schema.tables import TABLES
from pts.store.catalog import (
    Connection,
    blank_connection,
    explain_read_errors,
    fetch,
    open_views,
    scan,
)
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    import pyarrow as pa

    from pts.schema.records import Record

_R = TypeVar("_R", bound="Record")
_T = TypeVar("_T")

_LISTED = WeakKeyDictionary[Warehouse, tuple[int, list[dict[str, Any]]]]()
"""Each handle's last listing, which holds until another segment of `runs` is committed."""

ADDS_TO_SOURCE = (
    "enrich",
    "link",
    "intervene",
    "audit",
    "pairs",
    "what_if",
    "probe",
    "attention",
    "discover",
)
"""The kinds of run that only add to another's tokens and sentences."""
_STORED_EARLY = ("rollouts", "samples")


def list_runs(warehouse: Warehouse) -> list[dict[str, Any]]:
    """Return the rows of the `runs` view, in the order that the runs started."""
    known = sum(segment.table == "runs" for segment in warehouse.segments())
    if warehouse not in _LISTED or _LISTED[warehouse][0] != known:
        with open_views(warehouse, ["runs"]) as connection:
            _LISTED[warehouse] = known, fetch(connection, "select * from runs order by run_number")
    return [
        row | {name: json.loads(row[name]) for name in ("settings", "packages")}
        for row in _LISTED[warehouse][1]
    ]


def find_run(warehouse: Warehouse, name: str) -> dict[str, Any]:
    runs = list_runs(warehouse)
    matches = [run for run in runs if run["run_id"].startswith(name)]
    if name == "latest":  # an export does not change what that means
        matches = [run for run in runs if run["kind"] != "pairs"][-1:]
    if not name or len(matches) != 1:
        problem = f"{len(matches)} runs match" if matches else "no run matches"
        raise PtsError(f"{problem} {brief(name)} in {warehouse.path}; `pts runs` lists their ids")
    return matches[0]


def run_with_effects(warehouse: Warehouse, name: str) -> dict[str, Any]:
    """Return the named run or, if that only adds to another's tokens and sentences, that one."""
    run = find_run(warehouse, name)
    while run["kind"] in ADDS_TO_SOURCE and run["source_run_id"]:
        run = find_run(warehouse, run["source_run_id"])
    return run


def last_run_with(warehouse: Warehouse, kinds: Sequence[str], noun: str) -> str:
    """Return the id of the last run to have stored events of these kinds."""
    holders = {segment.run_id for segment in warehouse.segments() if segment.table in kinds}
    for run in reversed(list_runs(warehouse)):
        if run["run_id"] in holders:
            return str(run["run_id"])
    raise PtsError(f"no run in {warehouse.path} has {noun}")


def earlier_attempt(warehouse: Warehouse, run_id: str) -> dict[str, Any]:
    """Return the run's row if it has begun. Refuse one whose exported events were imported here."""
    earlier = next((run for run in list_runs(warehouse) if run["run_id"] == run_id), {})
    query = "select run_id from stored.events where origin_run_id = ? limit 1"
    if earlier.get("status") != "complete":
        with open_views(warehouse, ["stored.events"]) as connection:
            for row in fetch(connection, query, run_id):
                raise PtsError(
                    f"this run's events were already imported, as run {row['run_id'][:12]}, and "
                    "would be stored twice; use another --warehouse or --seed"
                )
    return earlier


def units_done(warehouse: Warehouse, run_id: str) -> int:
    """Return how many units a run has finished. It stores them in order, after their rollouts."""
    own = (s for s in warehouse.segments() if s.run_id == run_id and s.table not in _STORED_EARLY)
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
    with blank_connection() as connection, explain_read_errors(warehouse, [table]):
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
