"""`pts verify`: are the files those that were committed, and do their rows fit together?"""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from pts import sql
from pts.schema.tables import TABLES
from pts.store.duck import Connection, fetch
from pts.store.references import EVENTS, REFERENCES, TARGETS, row_views, sound
from pts.store.run_index import run_index
from pts.store.warehouse import Warehouse


class Problem(NamedTuple):
    file: str
    description: str


@dataclass(frozen=True)
class Verification:
    segments: int
    rows: int
    problems: Sequence[Problem]
    unchecked_tables: Sequence[str]
    """Those with a damaged file, whose rows would seem to be missing."""


class _Check(NamedTuple):
    tables: Sequence[str]
    query: str
    """Gives the `filename` and a `name` of each row that fails."""
    description: str


def verify(warehouse: Warehouse, run_ids: Collection[str] | None = None) -> Verification:
    """Check these runs; by default, all that are not retracted."""
    index = run_index(warehouse)
    chosen = index.read_with(None) if run_ids is None else set(run_ids)
    segments = [segment for segment in index.segments if segment.run_id in chosen]
    with ThreadPoolExecutor() as pool:
        damages = pool.map(lambda segment: warehouse.damage(segment, by_hash=True), segments)
        damaged = [(s, damage) for s, damage in zip(segments, damages, strict=True) if damage]
    unchecked = {segment.table for segment, _ in damaged}
    problems = [Problem(warehouse.file(segment), damage) for segment, damage in damaged]
    problems += _strays(warehouse) if run_ids is None else ()
    checked = [s for s in segments if s.table not in unchecked and s.run_id not in index.retracted]
    others = sound(warehouse, (s for s in index.segments if s.table in TARGETS), but=checked)
    with row_views(warehouse, checked, [*checked, *others]) as connection:
        problems += _row_problems(connection, unchecked)
    return Verification(len(segments), sum(s.rows for s in segments), problems, sorted(unchecked))


def _strays(warehouse: Warehouse) -> Iterator[Problem]:
    root = warehouse.path
    on_disk = [file for t in TABLES.values() for file in (root / t.folder).rglob("*.parquet")]
    warehouse.segments()  # read after the listing, so that a live writer's files are known
    known = {root / segment.path for commit in warehouse.ledger.commits for segment in commit}
    for file in sorted(set(on_disk) - known):
        yield Problem(str(file), "is not in the ledger: a stray, which only other readers see")


def _row_problems(connection: Connection, unchecked: set[str]) -> Iterator[Problem]:
    for check in _checks():
        if unchecked.isdisjoint(check.tables):
            query = f"""
                select filename, count(*) as n, min(name::varchar) as name
                from ({check.query}) group by filename order by filename"""
            for row in fetch(connection, query):
                rows = f"{row['n']:,} rows" if row["n"] > 1 else "a row"
                description = f"has {rows} {check.description}, such as {row['name']}"
                yield Problem(row["filename"], description)


def _checks() -> Iterator[_Check]:
    keys = {"events": "event_id", "traces": "trace_id"}
    for name, table in TABLES.items():
        if name not in EVENTS:
            keys.setdefault(name, ", ".join(f'"{column}"' for column in ("run_id", *table.key)))
    for name, key in keys.items():
        # Grouping the hashes first takes a fraction of the memory that the ids would.
        query = f"""
            select filename, ({key}) as name from {name}
            where hash({key}) in (select hash({key}) from {name} group by 1 having count(*) > 1)
            qualify count(*) over (partition by {key}) > 1"""
        yield _Check(_tables(name), query, "whose id is stored twice")
    for rows, columns, target, known in REFERENCES:
        query = f"""
            select filename, name from (select filename, ({columns}) as name from {rows})
            anti join (select hash(({known})) as known from any_{target}) on known = hash(name)
            where name is not null"""
        tables = [*_tables(rows.split()[0]), *_tables(target)]
        yield _Check(tables, query, f"whose {columns} is not among the {target}")
    loops = ("readout", "transition")
    yield _Check(loops, sql.query("wrong_transitions"), "that the readouts do not bear out")
    yield _Check(loops, sql.query("missing_transitions"), "that no transition leads to")


def _tables(name: str) -> Sequence[str]:
    return EVENTS if name == "events" else (name,)
