"""Cuts a source into batches of bounded size."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from pts.ingest.event_files import ReadRecord, arrival, refuse_csv
from pts.ingest.import_batch import ImportBatch
from pts.ingest.json_file import line_entries, open_json
from pts.ingest.sources import is_json_file, read_source
from pts.ingest.token_columns import plain_tokens
from pts.schema.events import EVENT_TOKEN

_BATCH_RECORDS = 10_000
_BATCH_CHARS = 12 * 2**20


def read_batches(
    source: str, run_id: str, *, config: str | None, split: str
) -> Iterator[ImportBatch]:
    """Yield the records of a file or a dataset of events, in order."""
    refuse_csv(source)
    if not is_json_file(source):
        entries = read_source(source, config=config, split=split)
        yield from batches((arrival(source, entry) for entry in entries), run_id)
        return
    with open_json(Path(source)) as (lines, entries):
        yield from batches((arrival(source, entry) for entry in entries), run_id)
        yield from filter(None, (_from_lines(source, part, run_id) for part in _parts(lines or ())))


def batches(arrivals: Iterator[ReadRecord], run_id: str) -> Iterator[ImportBatch]:
    while batch := ImportBatch.of(
        run_id, islice(arrivals, _BATCH_RECORDS), characters=_BATCH_CHARS
    ):
        yield batch


def _parts(numbered: Iterable[tuple[int, str]]) -> Iterator[dict[int, str]]:
    """Yield the lines that are not blank, by their numbers, a batch at a time."""
    lines, size = {}, 0
    for number, line in numbered:
        if line != "\n":
            lines[number], size = line, size + len(line)
        if len(lines) >= _BATCH_RECORDS or size >= _BATCH_CHARS:
            yield lines
            lines, size = {}, 0
    if lines:
        yield lines


def _from_lines(source: str, lines: dict[int, str], run_id: str) -> ImportBatch:
    rows = plain_tokens(list(lines.values()), run_id)
    if rows is None:
        return ImportBatch.of(run_id, (arrival(source, e) for e in line_entries(lines.items())))
    sources = [(source, number, line.removesuffix("\n")) for number, line in lines.items()]
    return ImportBatch(run_id, {EVENT_TOKEN: rows}, sources)
