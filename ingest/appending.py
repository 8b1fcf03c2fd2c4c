"""Events that a program adds to a warehouse through `EventStorage`."""

import json
from collections.abc import Sequence

from pts.ingest.entries import Entry
from pts.ingest.event_files import arrival
from pts.ingest.import_batch import ImportBatch, Tally
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import Manifest
from pts.schema.values import to_json
from pts.store.provenance import provenance
from pts.store.run_index import run_index
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

_RUN_ID = digest("events added through EventStorage")


def append_events(warehouse: Warehouse, events: Sequence[CausalReasoningEvent]) -> Tally:
    """Add events one call at a time, to the warehouse's one run of the kind `append`."""
    # Validating again catches an event that was changed in place, and leaves the caller's alone.
    texts = [to_json(event.to_dict()) for event in events]
    arrivals = [arrival("", Entry(0, json.loads(text), text)) for text in texts]
    writer, tally = Writer(warehouse), Tally()
    with writer.transaction():
        run_index(warehouse).refuse_retracted(_RUN_ID)
        RunWriter(writer, Manifest(run_id=_RUN_ID, kind="append", **provenance())).mark("complete")
        ranges = [s.units for s in warehouse.segments() if s.run_id == _RUN_ID and s.units]
        first_index = max((units[1] + 1 for units in ranges), default=0)
        ImportBatch.of(_RUN_ID, arrivals).commit(writer, tally, first_index=first_index)
    return tally
