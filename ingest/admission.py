"""Appends outside events to a run, so that each id is stored once in the whole warehouse."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pts.ingest.event_files import Arrival
from pts.schema.arrivals import conflict
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Membership, Record, Reject
from pts.schema.rows import Row, escape_surrogates, from_row, to_row
from pts.schema.tables import EVENT_TABLES
from pts.schema.values import to_json
from pts.store.writer import Writer

_REJECTS_SHOWN = 5


@dataclass
class Tally:
    added: int = 0
    present: int = 0
    rejected: int = 0
    first_rejects: list[Reject] = field(default_factory=list)

    @property
    def records(self) -> int:
        return self.added + self.present + self.rejected


def admit(
    writer: Writer, run_id: str, arrivals: Sequence[Arrival], tally: Tally, *, first_index: int
) -> None:
    """Store new events, a membership for each that is known, and a reject for each bad record.

    Records are numbered from `first_index`. Admitting the same ones again adds nothing.
    """
    ids = [escape_surrogates(a.event.event_id) for a in arrivals if a.event is not None]
    with writer.transaction():
        stored = {
            row["event_id"]: row
            for table in (EVENT_TABLES if ids else ())
            for row in writer.lookup(table, {"event_id": ids})
        }
        batch = _Batch(run_id, tally, stored)
        for index, arrival in enumerate(arrivals, start=first_index):
            problem = arrival.problem if arrival.event is None else batch.take(index, arrival.event)
            if problem:
                batch.reject(index, arrival, problem)
        writer.append(run_id, batch.records, units=(first_index, first_index + len(arrivals) - 1))


class _Batch:
    def __init__(self, run_id: str, tally: Tally, stored: dict[str, Row]) -> None:
        self.records: list[Record | CausalReasoningEvent] = []
        self._run_id, self._tally, self._stored = run_id, tally, stored
        self._fresh: dict[str, CausalReasoningEvent] = {}

    def take(self, index: int, event: CausalReasoningEvent) -> str | None:
        """Accept an event, or return how it conflicts with the one that has its id."""
        origin = event.origin_run_id or event.run_id or ""
        vars(event).update(run_id=self._run_id, origin_run_id=origin)
        if row := self._stored.get(escape_surrogates(event.event_id)):
            known = from_row(row)
        elif (first := self._fresh.setdefault(event.event_id, event)) is not event:
            row, known = to_row(first), vars(first)
        else:
            self.records.append(event)
            self._tally.added += 1
            return None
        if problem := conflict(row, to_row(event)):
            return problem
        self._tally.present += 1
        extra = _differences(known, event)
        if extra or known["run_id"] != self._run_id:
            self.records.append(
                Membership(
                    run_id=self._run_id, record_index=index, event_id=event.event_id, fields=extra
                )
            )
        return None

    def reject(self, index: int, arrival: Arrival, reason: str) -> None:
        reject = as_reject(arrival, reason, run_id=self._run_id, index=index)
        self.records.append(reject)
        self._tally.rejected += 1
        if len(self._tally.first_rejects) < _REJECTS_SHOWN:
            self._tally.first_rejects.append(reject)


def as_reject(arrival: Arrival, reason: str, *, run_id: str = "", index: int = 0) -> Reject:
    entry = arrival.entry
    return Reject(
        run_id=run_id,
        record_index=index,
        file=arrival.file,
        line=entry.line,
        reason=reason,
        raw=entry.raw,
    )


def _differences(known: Row, event: CausalReasoningEvent) -> dict[str, Any]:
    values = vars(event)
    names = [name for name in values if name != "run_id" and values[name] != known.get(name)]
    if "timestamp" in names and "timestamp" not in event.model_fields_set:
        names.remove("timestamp")  # it is only the time of reading
    if "metadata" in names and json.loads(to_json(event.metadata)) == known["metadata"]:
        names.remove("metadata")  # a NaN was stored as null
    if "context" in names and not event.context and known["context"] is None:
        names.remove("context")
    return {name: values[name] for name in names}
