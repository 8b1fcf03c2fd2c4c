"""`pts verify`: are the files those that were committed, and do their rows fit together?"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from pts import sql
from pts.schema.tables import EVENT_TABLES, TABLES
from pts.store.catalog import blank_connection, fetch, scan
from pts.store.ledger import Segment
from pts.store.warehouse import Warehouse

_MEMORY_LIMIT = "600MB"  # past this, DuckDB spills to the temporary folder
_EVENTS = tuple(table.name for table in EVENT_TABLES)
_SAMPLE = "run_id, question_index, sample_index"
# Rows, their columns, what those must be found in, and under which names. An imported event may
# name things that its file left out, so only its need of a trace's text is checked.
_REFERENCES = (
    *(("links", end, "events", "event_id") for end in ("source_event_id", "target_event_id")),
    *(
        (table, "event_id", "events", "event_id")
        for table in ("memberships", "audits", "interventions", "decisions", "windows")
    ),
    ("latent_metatoken where origin_run_id is null", "source_event_id", "events", "event_id"),
    *(
        (table, "trace_id", "traces", "trace_id")
        for table in ("searches", "decisions", "curves", "answer_curves", "sentences")
    ),
    ("events where context is null and origin_run_id is null", "trace_id", "traces", "trace_id"),
    ("assessments", _SAMPLE, "samples", _SAMPLE),
    ("runs", "source_run_id", "runs", "run_id"),
)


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


def verify(warehouse: Warehouse) -> Verification:
    segments = warehouse.segments()
    with ThreadPoolExecutor() as pool:
        damages = pool.map(lambda segment: warehouse.damage(segment, by_hash=True), segments)
        damaged = [(s, damage) for s, damage in zip(segments, damages, strict=True) if damage]
    unchecked = {segment.table for segment, _ in damaged}
    problems = [Problem(warehouse.file(segment), damage) for segment, damage in damaged]
    problems += _strays(warehouse)
    problems += _row_problems(warehouse, segments, unchecked)
    return Verification(len(segments), sum(s.rows for s in segments), problems, sorted(unchecked))


def _strays(warehouse: Warehouse) -> Iterator[Problem]:
    root = warehouse.path
    on_disk = [file for t in TABLES.values() for file in (root / t.folder).rglob("*.parquet")]
    warehouse.segments()  # read after the listing, so that a live writer's files are known
    known = {root / segment.path for commit in warehouse.ledger.commits for segment in commit}
    for file in sorted(set(on_disk) - known):
        yield Problem(str(file), "is not in the ledger: a stray, which only other readers see")


def _row_problems(
    warehouse: Warehouse, segments: Sequence[Segment], unchecked: set[str]
) -> Iterator[Problem]:
    with blank_connection() as connection:
        connection.execute(f"set memory_limit = '{_MEMORY_LIMIT}'")
        for name, table in TABLES.items():
            own = [s for s in segments if s.table == name and name not in unchecked]
            source = scan(table, warehouse.files(own), with_filename=True)
            connection.execute(f"create view {name} as {source}")
        connection.execute(f"create view events as from {' union all by name from '.join(_EVENTS)}")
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
        if name not in _EVENTS:
            keys.setdefault(name, ", ".join(f'"{column}"' for column in ("run_id", *table.key)))
    for name, key in keys.items():
        # Grouping the hashes first takes a fraction of the memory that the ids would.
        query = f"""
            select filename, ({key}) as name from {name}
            where hash({key}) in (select hash({key}) from {name} group by 1 having count(*) > 1)
            qualify count(*) over (partition by {key}) > 1"""
        yield _Check(_tables(name), query, "whose id is stored twice")
    for rows, columns, target, known in _REFERENCES:
        query = f"""
            select filename, name from (select filename, ({columns}) as name from {rows})
            anti join (select hash(({known})) as known from {target}) on known = hash(name)
            where name is not null"""
        tables = [*_tables(rows.split()[0]), *_tables(target)]
        yield _Check(tables, query, f"whose {columns} is not among the {target}")
    loops = ("readout", "transition")
    yield _Check(loops, sql.query("wrong_transitions"), "that the readouts do not bear out")
    yield _Check(loops, sql.query("missing_transitions"), "that no transition leads to")


def _tables(name: str) -> Sequence[str]:
    return _EVENTS if name == "events" else (name,)
