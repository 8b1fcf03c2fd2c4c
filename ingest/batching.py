"""Cuts a source into batches of bounded size."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pts.ingest.admission import Admission
from pts.ingest.event_files import Arrival, arrival
from pts.ingest.json_file import Slab, is_array, read_slabs
from pts.ingest.sources import CSV_SUFFIXES, format_suffix
from pts.ingest.token_columns import plain_tokens
from pts.schema.events import EVENT_TOKEN

_BATCH_RECORDS = 10_000
_BATCH_CHARS = 12 * 2**20


def batches(source: str, arrivals: Iterator[Arrival], run_id: str) -> Iterator[Admission]:
    """Yield the batches of `arrivals`, which are the records of `source`, in order."""
    path = Path(source)
    if (
        path.is_file()
        and format_suffix(path) not in (".parquet", *CSV_SUFFIXES)
        and not is_array(path)
    ):
        slabs = read_slabs(path, records=_BATCH_RECORDS, characters=_BATCH_CHARS)
        yield from filter(None, (_from_slab(source, slab, run_id) for slab in slabs))
        return
    while batch := Admission.of(run_id, islice(arrivals, _BATCH_RECORDS), characters=_BATCH_CHARS):
        yield batch


def _from_slab(source: str, slab: Slab, run_id: str) -> Admission:
    lines = {n: line for n, line in enumerate(slab.lines, slab.first_line) if line != "\n"}
    rows = plain_tokens(list(lines.values()), run_id)
    if rows is None:
        return Admission.of(run_id, (arrival(source, entry) for entry in slab.entries()))
    sources = [(source, number, line.removesuffix("\n")) for number, line in lines.items()]
    return Admission(run_id, {EVENT_TOKEN: rows}, sources)
