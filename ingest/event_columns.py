"""Turns JSON records of any shape into stored rows, by the column.

A record that is not valid, or is unlike all others, is read on its own, which says what is wrong.
"""

import gc
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import PydanticSerializationError

from pts.errors import PtsError
from pts.ingest.entries import Block, Entry
from pts.ingest.event_files import arrival
from pts.ingest.import_batch import ImportBatch, Sources
from pts.ingest.json_file import line_entries, plain_objects
from pts.ingest.legacy import DECIDING, KNOWN, event_fields, recipe_ids
from pts.ingest.spellings import tidy_columns
from pts.schema.columns import Columns, Same, stored_rows, validated

_FEWEST = 8
"""Columns have a cost of their own, so a rarer shape is quicker one record at a time."""

_CHUNK_CHARS = 2**21
"""Parsed records take many times the memory of their text."""

Records = Sequence[dict[str, Any] | None]


class Converted(NamedTuple):
    rows: pa.Table
    """Of one kind. `sequence` is each one's place."""
    is_dated: bool


def from_block(source: str, block: Block, run_id: str) -> ImportBatch:
    """Return a batch that has the text only of its odd records, and so is quick to send."""
    batch, parts = ImportBatch(run_id, {}, Sources(source)), list[pa.Table]()
    sources = batch.sources
    with _uncollected():
        for chunk in _chunks(block):
            records, first = plain_objects(chunk.text), len(batch)
            entries: dict[int, Entry] = {}
            if all(records):
                sources.lines += range(chunk.first_line, chunk.first_line + len(records))
            else:  # a line may be blank, or hold several records
                lines, records = zip(chunk.lines(), records, strict=True), []
                for line, record in lines:
                    for entry in [None] if record else line_entries([line]):
                        if entry:
                            entries[len(batch)] = entry
                            sources.texts[len(batch)] = entry.raw
                        sources.lines.append(line[0])
                        records.append(record)
            left = _by_column(batch, parts, records, first)
            texts = dict(chunk.lines()) if left else {}
            for place in set(left) - entries.keys():
                (entries[place],) = line_entries([(n := sources.lines[place], texts[n])])
            parts += batch.take(left, (arrival(source, entries[n]) for n in left)).values()
    return _with_tables(batch, parts)


def from_entries(source: str, entries: Sequence[Entry], run_id: str) -> ImportBatch:
    sources = Sources(source, [e.line for e in entries], {n: e.raw for n, e in enumerate(entries)})
    batch, parts = ImportBatch(run_id, {}, sources), list[pa.Table]()
    lines = ("" if entry.problem else entry.raw.replace("\n", "\r") for entry in entries)
    with _uncollected():
        left = _by_column(batch, parts, plain_objects("\n".join(lines) + "\n"), 0)
        parts += batch.take(left, (arrival(source, entries[n]) for n in left)).values()
    return _with_tables(batch, parts)


def _chunks(block: Block) -> Iterator[Block]:
    line, start = block.first_line, 0
    while start < len(block.text):
        end = block.text.find("\n", start + _CHUNK_CHARS) + 1 or len(block.text)
        yield Block(line, text := block.text[start:end])
        line, start = line + text.count("\n"), end


@contextmanager
def _uncollected() -> Iterator[None]:
    """Python's collector would walk every parsed record, again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _by_column(
    batch: ImportBatch, parts: list[pa.Table], records: Records, first: int
) -> list[int]:
    """Add to `parts` the rows that can be made so. Return the places of the other records."""
    left = set(range(first, first + len(records)))
    for rows, is_dated in _convert(records, first, batch.run_id):
        parts.append(rows)
        left.difference_update(places := rows["sequence"].to_numpy().tolist())
        batch.undated.update(() if is_dated else places)
    return sorted(left)


def _with_tables(batch: ImportBatch, parts: Sequence[pa.Table]) -> ImportBatch:
    for kind, members in _grouped(part["event_type"][0].as_py() for part in parts).items():
        rows = pa.concat_tables(parts[member] for member in members)
        order = rows["sequence"].to_numpy()
        is_ordered = (order[1:] > order[:-1]).all()
        batch.tables[kind] = rows if is_ordered else rows.take(order.argsort())
    return batch


def _convert(records: Records, first_place: int, run_id: str) -> Iterator[Converted]:
    keys = [tuple(record or ()) for record in records]
    for names, rows in _grouped(keys).items():
        if names and len(rows) >= _FEWEST:
            values = zip(*(records[row].values() for row in rows), strict=True)  # type: ignore[union-attr]
            columns, bad = tidy_columns(names, values, KNOWN)
            places = [first_place + row for row in rows]
            for alike in _alike(columns, len(rows), bad):
                yield from _converted(_taken(columns, alike), [places[n] for n in alike], run_id)


def _grouped(keys: Iterable[Hashable]) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return groups


def _alike(columns: Columns, count: int, bad: set[int]) -> Iterable[Sequence[int]]:
    """Part the rows into those that are mapped in one way."""
    marks: list[Sequence[Any]] = [
        [value is None for value in columns[key]]
        for key in DECIDING
        if key in columns and 0 < columns[key].count(None) < count
    ]
    kinds = columns.get("event_type", [None] * count)
    marks += [list(map(repr, kinds))] if kinds.count(kinds[0]) < count else []
    if not marks and not bad:
        return [range(count)]
    groups = _grouped(zip(*marks, strict=True)).values() if marks else [list(range(count))]
    return filter(None, ([row for row in rows if row not in bad] for rows in groups))


def _taken(columns: Columns, rows: Sequence[int]) -> Columns:
    if len(rows) == len(next(iter(columns.values()))):
        return columns
    return {key: [values[row] for row in rows] for key, values in columns.items()}


def _converted(records: Columns, places: Sequence[int], run_id: str) -> Iterator[Converted]:
    count = len(places)
    try:
        fields = event_fields(records, count)
        given_ids = fields.get("event_id", [None] * count)
        fields["event_id"] = [given or "?" for given in given_ids]
        events, bad = validated(fields, count)
        if bad:
            if len(good := [row for row in range(count) if row not in bad]) >= _FEWEST:
                yield from _converted(_taken(records, good), [places[n] for n in good], run_id)
            return
        if not all(given_ids):
            ids = zip(given_ids, events["event_id"], recipe_ids(events), strict=True)
            events["event_id"] = [own if given else made for given, own, made in ids]
        origins = zip(events["origin_run_id"], events["run_id"], strict=True)
        events["origin_run_id"] = [origin or named or "" for origin, named in origins]
        rows = stored_rows(events | {"run_id": Same([run_id] * count), "sequence": places})
    except (PtsError, UnicodeError, PydanticSerializationError):  # as text inside text can be
        return
    yield Converted(rows, "timestamp" in fields)
