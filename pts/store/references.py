"""What stored rows refer to, and so which runs need which."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pts.schema.tables import EVENT_TABLES, TABLES
from pts.store.duck import Connection, blank_connection
from pts.store.ledger import Segment
from pts.store.run_index import run_index
from pts.store.scans import scan
from pts.store.warehouse import Warehouse

_MEMORY_LIMIT = "600MB"  # past this, DuckDB spills to the temporary folder
EVENTS = tuple(table.name for table in EVENT_TABLES)
_SAMPLE = "run_id, question_index, sample_index"
# Rows, their columns, what those must be found in, and under which names. An imported event may
# name things that its file left out, so only its need of a trace's text is checked.
REFERENCES = (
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
TARGETS = (*EVENTS, "traces", "samples", "runs")
# These may be of a file's events, or of a trace that is gone, so `pts verify` lets them pass.
_LOOSE_REFERENCES = (
    *((t, "trace_id", "traces", "trace_id") for t in ("experiments", "tracks", "suppressions")),
    ("pairs", "event_id", "events", "event_id"),
    ("link_tests", "latent_run_id", "runs", "run_id"),
)

Needs = Collection[tuple[str, str]]
"""Each run, with each run that holds something which its rows refer to."""


def runs_needed(warehouse: Warehouse) -> Needs:
    """An import needs no run for the events that it shares, since a copy gives it its own."""
    index = run_index(warehouse)
    needs = {
        (run_id, source) for run_id, origin in index.origins.items() for source in origin.sources
    }
    references = [r for r in REFERENCES if r[0] not in ("memberships", "assessments", "runs")]
    references += _LOOSE_REFERENCES
    tables = {*EVENTS, "traces", "runs", *(rows.split()[0] for rows, *_ in references)}
    read = sound(warehouse, (s for s in index.segments if s.table in tables))
    with row_views(warehouse, read, read) as connection:
        for rows, column, target, known in references:
            query = f"""
                select distinct own.run_id, other.run_id
                from (select run_id, {column} as name from {rows}) as own
                inner join any_{target} as other on other.{known} = own.name"""
            needs.update(connection.execute(query).fetchall())
    return needs


def needed_by(needs: Needs, run_ids: set[str]) -> set[str]:
    """Return these runs, with all that they need."""
    while more := {needed for run_id, needed in needs if run_id in run_ids} - run_ids:
        run_ids = run_ids | more
    return run_ids


def needing(needs: Needs, run_ids: set[str]) -> set[str]:
    """Return these runs, with all that need them."""
    return needed_by([(needed, run_id) for run_id, needed in needs], run_ids)


def sound(
    warehouse: Warehouse, segments: Iterable[Segment], but: Iterable[Segment] = ()
) -> list[Segment]:
    known = set(but)
    return [s for s in segments if s not in known and not warehouse.damage(s, by_hash=True)]


@contextmanager
def row_views(
    warehouse: Warehouse, checked: Sequence[Segment], targets: Sequence[Segment]
) -> Iterator[Connection]:
    """A table's view has the rows to check. Its any_… view has all that they may refer to."""
    with blank_connection() as connection:
        connection.execute(f"set memory_limit = '{_MEMORY_LIMIT}'")
        for prefix, segments, names in (("", checked, TABLES), ("any_", targets, TARGETS)):
            create = f"create view {prefix}{{}} with (defer_binding) as "
            for name in names:
                files = [warehouse.file(s) for s in segments if s.table == name]
                connection.execute(
                    create.format(name) + scan(TABLES[name], files, with_filename=True)
                )
            kinds = " union all by name ".join(f"from {prefix}{name}" for name in EVENTS)
            connection.execute(create.format("events") + kinds)
        yield connection
