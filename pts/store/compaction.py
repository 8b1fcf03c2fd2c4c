"""`pts compact`: the same rows in few files, in a new folder.

Compacting in place would show a reader that uses a glob some rows twice, or not at all.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pts.errors import PtsError
from pts.schema.rows import arrow_schema
from pts.schema.tables import TABLES
from pts.store.files import new_folder
from pts.store.ledger import Segment
from pts.store.verification import verify
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

_BYTES_IN_MEMORY = 200_000_000


def compact(source: Warehouse, target: Path) -> tuple[int, int]:
    """Copy what is committed now. Return the numbers of segments before and after."""
    if target.resolve().is_relative_to(source.path.resolve()):
        raise PtsError(f"{target} is inside the warehouse; name a folder outside it")
    segments = source.segments()
    for problem in verify(source).problems[:1]:  # new hashes would vouch for the damage
        raise PtsError(f"{problem.file} {problem.description}; see `pts verify`")
    groups: dict[tuple[str, str, bool], list[Segment]] = {}
    for segment in segments:
        if segment.table not in TABLES:
            raise PtsError(f"{source.path} has a table {segment.table} of a newer pts; upgrade")
        key = (segment.table, segment.run_id, segment.units is None)
        groups.setdefault(key, []).append(segment)
    with new_folder(target) as folder:
        writer = Writer(Warehouse(folder))
        with writer.transaction():
            for (table, run_id, _), group in groups.items():
                for merged, rows in _merged(source, group):
                    # A run resumes by the units that its segments span.
                    ends = [unit for segment in merged for unit in segment.units or ()]
                    units = (min(ends), max(ends)) if ends else None
                    writer.copy_in(TABLES[table], run_id, rows, units)
        return len(segments), len(writer.warehouse.segments())


def _merged(
    source: Warehouse, segments: Sequence[Segment]
) -> Iterator[tuple[list[Segment], pa.Table]]:
    merged, parts, size = [], [], 0
    for segment in segments:
        merged.append(segment)
        parts.append(pq.ParquetFile(source.file(segment)).read())
        size += parts[-1].nbytes
        if size >= _BYTES_IN_MEMORY or segment is segments[-1]:
            # Each gets the columns that were declared after it, and keeps any of a newer pts.
            declared = arrow_schema(segment.table).empty_table()
            yield merged, pa.concat_tables([declared, *parts], promote_options="default")
            merged, parts, size = [], [], 0
