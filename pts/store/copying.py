"""Copies whole runs from one warehouse to another: `pts compact`, and the core of a merge.

Compacting in place would show a reader that uses a glob some rows twice, or not at all.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pts.errors import PtsError
from pts.schema.rows import arrow_schema
from pts.schema.tables import EVENT_TABLES, TABLES
from pts.store.comparison import ADDED_COLUMNS, columns_as_stored
from pts.store.duck import reading_connection
from pts.store.files import new_folder
from pts.store.ledger import Segment
from pts.store.references import needed_by, needing, runs_needed
from pts.store.run_index import run_index
from pts.store.stored_views import StoredViews
from pts.store.verification import verify
from pts.store.warehouse import Warehouse
from pts.store.writer import Units, Writer

_BYTES_IN_MEMORY = 200_000_000


class Part(NamedTuple):
    table: str
    run_id: str
    rows: pa.Table
    units: Units | None


class Compacted(NamedTuple):
    run_ids: list[str]
    segments_before: int
    segments_after: int


def compact(
    source: Warehouse, target: Path, keep: Sequence[str] = (), drop: Sequence[str] = ()
) -> Compacted:
    """A kept run brings the runs that it needs, and a dropped one takes those that need it."""
    if target.resolve().is_relative_to(source.path.resolve()):
        raise PtsError(f"{target} is inside the warehouse; name a folder outside it")
    index = run_index(source)
    kept, dropped = set(index.select(keep) or index.run_ids), set(index.select(drop))
    needs = runs_needed(source) if keep or drop else set()
    kept = needed_by(needs, kept - needing(needs, dropped))
    if index.run_ids and not kept:
        raise PtsError("that would keep no run; `pts runs` lists them")
    with new_folder(target) as folder:
        writer = Writer(Warehouse(folder))
        copy_runs(source, kept, writer)
        before = sum(segment.run_id in kept for segment in index.segments)
        return Compacted(
            [r for r in index.run_ids if r in kept], before, len(writer.warehouse.segments())
        )


def copy_runs(
    source: Warehouse,
    run_ids: Collection[str],
    writer: Writer,
    sift: Callable[[Part], Iterable[Part]] = lambda part: [part],
) -> set[str]:
    """Copy in one commit, keeping the order of storing. Return the runs that got any row.

    `sift` gives what is to be stored of a part. It is asked twice of rows that have a `sequence`,
    since those are numbered without gaps.
    """
    segments = [segment for segment in source.segments() if segment.run_id in run_ids]
    for problem in verify(source, run_ids).problems[:1]:  # new hashes would vouch for the damage
        raise PtsError(
            f"{problem.file} {problem.description}; restore it, or use `pts compact --drop`"
        )
    for segment in (segment for segment in segments if segment.table not in TABLES):
        raise PtsError(f"{source.path} has a table {segment.table} of a newer pts; upgrade")

    def parts(of: Sequence[Segment]) -> Iterator[Part]:
        for part in chain(_parts(source, of), _inherited(source, run_ids)):
            yield from sift(part)

    copied = set()
    with writer.transaction():
        numbered = parts([s for s in segments if "sequence" in TABLES[s.table].columns])
        sequences = [part.rows["sequence"].to_numpy().copy() for part in numbered]
        order = np.sort(np.concatenate([np.empty(0, np.int64), *sequences]))
        first = writer.next_sequence
        for table, run_id, rows, units in parts(segments):
            if (place := rows.schema.get_field_index("sequence")) >= 0:
                numbers = first + order.searchsorted(rows["sequence"].to_numpy())
                rows = rows.set_column(place, "sequence", pa.array(numbers, pa.int64()))
            if len(rows):
                writer.copy_in(TABLES[table], run_id, rows, units)
                copied.add(run_id)
    return copied


def _parts(source: Warehouse, segments: Sequence[Segment]) -> Iterator[Part]:
    groups: dict[tuple[str, str, bool], list[Segment]] = {}
    for segment in segments:
        groups.setdefault((segment.table, segment.run_id, segment.units is None), []).append(
            segment
        )
    for (table, run_id, _), group in groups.items():
        ends, tables, size = list[int](), [], 0
        for segment in group:
            ends += segment.units or ()  # a run resumes by the units that its segments span
            tables.append(pq.ParquetFile(source.file(segment)).read())
            size += tables[-1].nbytes
            if size >= _BYTES_IN_MEMORY or segment is group[-1]:
                # Each gets the columns that were declared after it, and keeps any of a newer pts.
                declared = arrow_schema(table).empty_table()
                rows = pa.concat_tables([declared, *tables], promote_options="default")
                added = {name for own in tables for name in _lacking(own, declared)}
                rows = rows.replace_schema_metadata({ADDED_COLUMNS: " ".join(sorted(added))})
                yield Part(table, run_id, rows, (min(ends), max(ends)) if ends else None)
                ends, tables, size = [], [], 0


def _lacking(rows: pa.Table, declared: pa.Table) -> set[str]:
    return set(declared.column_names) - columns_as_stored(rows.schema)


def _inherited(source: Warehouse, run_ids: Collection[str]) -> Iterator[Part]:
    """The events that these runs brought after a run that is left behind had stored them.

    Each shares its number with its membership, which leaves a gap in the numbers and no overlap.
    """
    views = StoredViews(source)
    for table in EVENT_TABLES:
        if query := views.inherited(table, set(run_ids)):
            with reading_connection() as connection:
                for batch in connection.sql(f"from {query}").to_arrow_reader(100_000):
                    rows = pa.table(batch).cast(arrow_schema(table.name))
                    for run_id in rows["run_id"].unique():
                        own = rows.filter(pc.equal(rows["run_id"], run_id))
                        yield Part(table.name, run_id.as_py(), own, None)
