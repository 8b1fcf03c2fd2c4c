"""Writes records as JSONL, as codelion/pts does, or as Parquet with declared types."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pts.errors import PtsError, first_line
from pts.ingest.entries import open_text
from pts.ingest.json_file import read_json
from pts.schema.rows import escape_surrogates
from pts.schema.values import to_json
from pts.store.files import replace_file
from pts.store.warehouse import refuse_warehouse_file

Records = Iterable[Mapping[str, Any]]

_BATCH_ROWS = 2000
# `datasets` fixes a JSONL file's types from its first 10 MiB.
_SNIFFED_BYTES = 8 * 2**20
_MOST_SHAPES = 2000
_WHOLE_SECONDS = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}(Z|[-+][\d:]+)?)?")


def write_records(
    path: Path, records: Records, columns: Mapping[str, Any], *, for_datasets: bool = False
) -> int:
    """Replace `path` with `records`, whole or not at all, and return their number."""
    refuse_warehouse_file(path)
    if path.suffix.lower() == ".parquet":
        return _write_parquet(path, records, columns)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise PtsError(f"{path} would hold JSONL; name a .jsonl or .parquet file, or use `pts sql`")
    count = 0
    with _jsonl_file(path) as file:
        for line in _each_shape_early(records, path) if for_datasets else map(_line, records):
            file.write(line)
            count += 1
    return count


def write_tasks(path: Path, records: Records) -> int:
    """Write tasks as LoopFormer does, byte for byte: sorted keys, and no spaces.

    Results rest on such a file, so it never replaces one that holds other tasks.
    """
    if path.suffix.lower() in (".parquet", ".csv", ".tsv", ".xlsx"):
        raise PtsError(f"{path} would hold JSONL; name a .jsonl file")
    if path.exists():
        return count_same_tasks(path, records)
    with _jsonl_file(path, overwrite=False) as file:
        return sum(1 for line in _task_lines(records) if file.write(line.encode()))


def count_same_tasks(path: Path, records: Records) -> int:
    """Return the number of tasks in a file that holds just these, and refuse any other file."""
    with open_text(path) as earlier:
        is_same = [old == new for old, new in zip_longest(earlier, _task_lines(records))]
    if not all(is_same):
        raise PtsError(f"{path} holds something else, and is never overwritten; name a new place")
    return len(is_same)


def _task_lines(records: Records) -> Iterator[str]:
    return (json.dumps(record, sort_keys=True, separators=(",", ":")) + "\n" for record in records)


def write_rejects(beside: Path, rejects: Records) -> Path:
    """Keep the input records that an output file could not hold in a file next to it."""
    path = beside.with_name(f"{beside.name}.rejects.jsonl")
    keys = ("file", "line", "reason", "raw")
    # It may hold the only copy of lines that an earlier save took out of their file.
    earlier = (
        [entry.value or {"raw": entry.raw} for entry in read_json(path)] if path.exists() else []
    )
    kept = {record.get("raw") for record in earlier}
    new = ({key: reject[key] for key in keys} for reject in rejects if reject["raw"] not in kept)
    write_records(path, chain(earlier, new), {})
    return path


@contextmanager
def _jsonl_file(path: Path, *, overwrite: bool = True) -> Iterator[Any]:
    is_zipped = path.suffix.lower() == ".gz"
    with (
        replace_file(path, overwrite=overwrite) as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0)
        if is_zipped
        else nullcontext(file) as output,
    ):
        yield output


def _line(record: Mapping[str, Any]) -> bytes:
    return to_json(record, ascii_only=True).encode() + b"\n"


def _each_shape_early(records: Records, path: Path) -> Iterator[bytes]:
    """Yield the lines in order, but for any that `datasets` would meet too late.

    A record past the sniffed part that has a new key, or the first value in a column of nulls,
    makes loading fail. Those few move to the top.
    """
    seen: set[tuple[Any, ...]] = set()
    with tempfile.TemporaryFile(dir=path.resolve().parent) as rest:
        firsts: list[tuple[int, bytes]] = []
        for record in records:
            line = _line(record)
            shapes = set(_shapes(record, ())) if len(firsts) < _MOST_SHAPES else set()
            if not shapes <= seen:
                seen |= shapes
                firsts.append((rest.tell(), line))
            rest.write(line)
        moved = dict(firsts) if firsts and firsts[-1][0] > _SNIFFED_BYTES else {}
        yield from moved.values()
        rest.seek(0)
        offset = 0
        for line in rest:
            if offset not in moved:
                yield line
            offset += len(line)


def _shapes(value: Any, place: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, Mapping):
        yield (*place, frozenset(value))
        for key, item in value.items():
            yield from _shapes(item, (*place, key))
    elif isinstance(value, list | tuple):
        yield (*place, list)
        for item in value[:1] if value and isinstance(value[0], int | float) else value:
            yield from _shapes(item, (*place, list))
    else:
        is_timestamp = isinstance(value, str) and bool(_WHOLE_SECONDS.fullmatch(value))
        yield (*place, type(value), is_timestamp)


def _write_parquet(path: Path, records: Records, columns: Mapping[str, Any]) -> int:
    schema, remaining, count = pa.schema(columns), iter(records), 0
    has_json = columns.get("metadata") == pa.string()
    with replace_file(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while batch := [escape_surrogates(dict(r)) for r in islice(remaining, _BATCH_ROWS)]:
            for row in batch if has_json else ():
                row["metadata"] = to_json(row["metadata"])
            try:
                writer.write_table(pa.Table.from_pylist(batch, schema=schema))
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise PtsError(
                    f"a value does not fit its Parquet column ({first_line(error)}); write JSONL"
                ) from error
            count += len(batch)
    return count
