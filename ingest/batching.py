"""Cuts a source into batches of bounded size."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pts.ingest.admission import Admission
from pts.ingest.entries import bounded_lines, open_text
from pts.ingest.event_files import Arrival, arrival
from pts.ingest.json_file import holds_lines, line_entries
from pts.ingest.sources import CSV_SUFFIXES, format_suffix
from pts.ingest.token_columns import plain_tokens
from pts.schema.events import EVENT_TOKEN

_BATCH_RECORDS = 10_000
_BATCH_CHARS = 12 * 2**20


def batches(source: str, arrivals: Iterator[Arrival], run_id: str) -> Iterator[Admission]:
    """Yield the batches of `arrivals`, which are the records of `source`, in order."""
    path = Path(source)
    is_json = path.is_file() and format_suffix(path) not in (".parquet", *CSV_SUFFIXES)
    if is_json and holds_lines(path):
        yield from filter(None, (_from_lines(source, lines, run_id) for lines in _lines(path)))
        return
    while batch := Admission.of(run_id, islice(arrivals, _BATCH_RECORDS), characters=_BATCH_CHARS):
        yield batch


def _lines(path: Path) -> Iterator[dict[int, str]]:
    """Yield the lines that are not blank, by their numbers, a batch at a time."""
    lines, size = {}, 0
    with open_text(path) as file:
        for number, line in enumerate(bounded_lines(file, path), start=1):
            if line != "\n":
                lines[number], size = line, size + len(line)
            if len(lines) >= _BATCH_RECORDS or size >= _BATCH_CHARS:
                yield lines
                lines, size = {}, 0
    if lines:
        yield lines


def _from_lines(source: str, lines: dict[int, str], run_id: str) -> Admission:
    rows = plain_tokens(list(lines.values()), run_id)
    if rows is None:
        return Admission.of(run_id, (arrival(source, e) for e in line_entries(lines.items())))
    sources = [(source, number, line.removesuffix("\n")) for number, line in lines.items()]
    return Admission(run_id, {EVENT_TOKEN: rows}, sources)
