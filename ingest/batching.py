"""Cuts a source into batches of bounded size. A large file's are made on all cores."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from pts.ingest.entries import Block, Entry
from pts.ingest.event_columns import from_block, from_entries
from pts.ingest.event_files import ReadRecord, refuse_csv
from pts.ingest.import_batch import ImportBatch
from pts.ingest.json_file import open_json
from pts.ingest.parallel import in_order
from pts.ingest.sources import is_json_file, read_source

_BATCH_RECORDS = 20_000
_BATCH_CHARS = 8 * 2**20


def read_batches(
    source: str, run_id: str, *, config: str | None, split: str
) -> Iterator[ImportBatch]:
    """Yield the records of a file or a dataset of events, in order."""
    refuse_csv(source)
    if not is_json_file(source):
        yield from _of_entries(source, read_source(source, config=config, split=split), run_id)
        return
    with open_json(Path(source), _BATCH_CHARS) as (blocks, entries):
        yield from _of_entries(source, entries, run_id)
        for block, batch in in_order(partial(from_block, source, run_id=run_id), _short(blocks)):
            if batch:
                yield batch.read_from(block)


def batches(arrivals: Iterator[ReadRecord], run_id: str) -> Iterator[ImportBatch]:
    """The same for a reader that makes the events itself."""
    while batch := ImportBatch.of(
        run_id, islice(arrivals, _BATCH_RECORDS), characters=_BATCH_CHARS
    ):
        yield batch


def _short(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if block.text.count("\n") < _BATCH_RECORDS:
            yield block
            continue
        lines = block.lines()
        while part := list(islice(lines, _BATCH_RECORDS)):
            yield Block(part[0][0], "".join(f"{line}\n" for _, line in part))


def _of_entries(source: str, entries: Iterable[Entry], run_id: str) -> Iterator[ImportBatch]:
    part, size = [], 0
    for entry in entries:
        part.append(entry._replace(text=(raw := entry.raw)))
        if (size := size + len(raw)) >= _BATCH_CHARS or len(part) >= _BATCH_RECORDS:
            yield from_entries(source, part, run_id)
            part, size = [], 0
    if part:
        yield from_entries(source, part, run_id)
