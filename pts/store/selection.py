"""A set of events in a stable order, and the questions that can be asked of any such set."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from pts import sql
from pts.errors import PtsError, brief
from pts.schema.events import EMITTED, EVENT_LATENT, CausalReasoningEvent
from pts.schema.rows import escape_surrogates
from pts.store.duck import fetch, reading_connection
from pts.store.filters import EventFilter

_SUMMARY_COLUMNS = pa.schema(
    {
        "event_type": pa.string(),
        "category": pa.string(),
        "query": pa.string(),
        "is_positive": pa.bool_(),
        "linked_event_ids": pa.list_(pa.string()),
        "effect_size": pa.float64(),
        "readout_score": pa.float64(),
        "readout_cosine": pa.float64(),
    }
)
_SUMMARY_BATCH = 10_000


class Selection(ABC):
    """Answers by iterating. A subclass overrides what it can answer faster."""

    @abstractmethod
    def __iter__(self) -> Iterator[CausalReasoningEvent]: ...

    @abstractmethod
    def narrowed(self, condition: EventFilter) -> "Selection": ...

    @abstractmethod
    def of_run(self, name: str) -> "Selection": ...

    @abstractmethod
    def get(self, event_id: str) -> CausalReasoningEvent | None: ...

    def count(self) -> int:
        return sum(1 for _ in self)

    def queries(self) -> list[str]:
        return list(dict.fromkeys(event.query for event in self if event.query is not None))

    def most_important(self, n: int) -> list[CausalReasoningEvent]:
        emitted = (e for e in self if e.event_type in EMITTED and not e.is_set_aside)
        return heapq.nlargest(n, emitted, key=lambda event: event.effect_size or 0.0)

    def most_surfaced(self, n: int) -> list[CausalReasoningEvent]:
        latent = (event for event in self if event.event_type == EVENT_LATENT)
        return heapq.nlargest(n, latent, key=lambda event: event.score or 0.0)

    def mixes_readout_scales(self) -> bool:
        return len({e.readout_cosine is None for e in self if e.event_type == EVENT_LATENT}) > 1

    def figures(self) -> dict[str, Any]:
        """Return the row of `queries/summary.sql`."""
        rows = (
            {name: escape_surrogates(getattr(event, name)) for name in _SUMMARY_COLUMNS.names}
            for event in self
        )
        tables = [_SUMMARY_COLUMNS.empty_table()]
        while batch := list(islice(rows, _SUMMARY_BATCH)):
            tables.append(pa.Table.from_pylist(batch, schema=_SUMMARY_COLUMNS))
        with reading_connection() as connection:
            connection.register("selected", pa.concat_tables(tables))
            return fetch(connection, sql.query("summary"))[0]


def each_once(runs: Sequence[Iterable[CausalReasoningEvent]]) -> Iterator[CausalReasoningEvent]:
    """Chain the events of several runs. Imports can share events."""
    earlier: set[str] = set()
    for events in runs:
        for event in events:
            if event.event_id not in earlier:
                yield event
            if events is not runs[-1]:
                earlier.add(event.event_id)


class InMemory(Selection):
    def __init__(self, events: Iterable[CausalReasoningEvent] = ()) -> None:
        self.events = list(events)
        self._places: dict[str, int] = {}
        self._indexed = 0

    def __iter__(self) -> Iterator[CausalReasoningEvent]:
        return iter(self.events)

    def count(self) -> int:
        return len(self.events)

    def narrowed(self, condition: EventFilter) -> "InMemory":
        return InMemory(filter(condition.accepts, self.events))

    def of_run(self, name: str) -> "InMemory":
        found = {e.run_id for e in self.events if e.run_id and e.run_id.startswith(name)}
        if name == "latest" or len(found) > 1:
            raise PtsError(
                f"{brief(name)} does not name one run of these events; give its whole id"
            )
        return self.narrowed(EventFilter(predicate=lambda event: event.run_id in found))

    def get(self, event_id: str) -> CausalReasoningEvent | None:
        # Scripts sort and edit `events` in place, which the index has to notice.
        place = self._places.get(event_id)
        if self._indexed != len(self.events) or (
            place is not None and self.events[place].event_id != event_id
        ):
            self._places = {e.event_id: i for i, e in reversed(list(enumerate(self.events)))}
            self._indexed, place = len(self.events), self._places.get(event_id)
        return None if place is None else self.events[place]

    def add(self, event: CausalReasoningEvent) -> CausalReasoningEvent:
        """Append the event unless its id is known, and return the one that holds the id."""
        first = self.get(event.event_id)
        if first is not None:
            return first
        self._places[event.event_id] = len(self.events)
        self.events.append(event)
        self._indexed += 1
        return event
