"""`pts verify`: are the files those that were committed, and do their rows fit together?"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pts import sql
from pts.schema.tables import EVENT_TABLES, TABLES
from pts.store.duck import Connection, blank_connection, fetch
from pts.store.ledger import Segment
from pts.store.run_index import run_index
from pts.store.scans import scan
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
_TARGETS = (*_EVENTS, "traces", "samples", "runs")
_READ_TRACES = ("experiments", "tracks", "suppressions", "forced_points")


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
    others = _sound(warehouse, (s for s in index.segments if s.table in _TARGETS), but=checked)
    with _row_views(warehouse, checked, [*checked, *others]) as connection:
        problems += _row_problems(connection, unchecked)
    return Verification(len(segments), sum(s.rows for s in segments), problems, sorted(unchecked))


def runs_needed(warehouse: Warehouse) -> set[tuple[str, str]]:
    """Return each run with each other run that holds something which its rows refer to."""
    index = run_index(warehouse)
    needs = {(run_id, source) for run_id, (_, source) in index.origins.items() if source}
    references = [r for r in _REFERENCES if r[0] not in ("memberships", "assessments", "runs")]
    references += [(table, "trace_id", "traces", "trace_id") for table in _READ_TRACES]
    tables = {*_TARGETS, *(rows.split()[0] for rows, *_ in references)}
    sound = _sound(warehouse, (s for s in index.segments if s.table in tables))
    with _row_views(warehouse, sound, sound) as connection:
        for rows, column, target, known in references:
            query = f"""
                select distinct own.run_id, other.run_id
                from (select run_id, {column} as name from {rows}) as own
                inner join any_{target} as other on other.{known} = own.name"""
            needs.update(connection.execute(query).fetchall())
    return needs


def _sound(
    warehouse: Warehouse, segments: Iterable[Segment], but: Iterable[Segment] = ()
) -> list[Segment]:
    known = set(but)
    return [s for s in segments if s not in known and not warehouse.damage(s, by_hash=True)]


@contextmanager
def _row_views(
    warehouse: Warehouse, checked: Sequence[Segment], targets: Sequence[Segment]
) -> Iterator[Connection]:
    """A table's view has the rows to check. Its any_… view has all that they may refer to."""
    with blank_connection() as connection:
        connection.execute(f"set memory_limit = '{_MEMORY_LIMIT}'")
        for prefix, segments, names in (("", checked, TABLES), ("any_", targets, _TARGETS)):
            create = f"create view {prefix}{{}} with (defer_binding) as "
            for name in names:
                files = [warehouse.file(s) for s in segments if s.table == name]
                connection.execute(
                    create.format(name) + scan(TABLES[name], files, with_filename=True)
                )
            kinds = " union all by name ".join(f"from {prefix}{name}" for name in _EVENTS)
            connection.execute(create.format("events") + kinds)
        yield connection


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
            anti join (select hash(({known})) as known from any_{target}) on known = hash(name)
            where name is not null"""
        tables = [*_tables(rows.split()[0]), *_tables(target)]
        yield _Check(tables, query, f"whose {columns} is not among the {target}")
    loops = ("readout", "transition")
    yield _Check(loops, sql.query("wrong_transitions"), "that the readouts do not bear out")
    yield _Check(loops, sql.query("missing_transitions"), "that no transition leads to")


def _tables(name: str) -> Sequence[str]:
    return _EVENTS if name == "events" else (name,)
