"""The public collection of events."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Self, get_args, overload

from pts.errors import PtsError, brief
from pts.exports.files import write_records, write_rejects
from pts.exports.shapes import EVENT_COLUMNS
from pts.ingest.appending import append_events
from pts.ingest.event_files import read_arrivals
from pts.ingest.legacy import from_any_record
from pts.schema.arrivals import absorb, conflict
from pts.schema.events import EVENT_KINDS, FIELD_NAMES, CausalReasoningEvent, Granularity
from pts.schema.records import Reject
from pts.schema.rows import to_row
from pts.schema.scales import NO_MIN_SCORE, MixedScalesError
from pts.store.filters import EventFilter
from pts.store.selection import InMemory, Selection
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import PathLike, Warehouse

_LOG = logging.getLogger("pts")
_CHOICES = {
    "event_type": tuple(EVENT_KINDS),
    "granularity": get_args(Granularity),
}
_ATTRIBUTES = frozenset({"position_frame", "is_contradicted", "is_set_aside", "effect_size"}).union(
    {"fork_size", "readout_score", "readout_cosine"}, *FIELD_NAMES.values()
)


class EventStorage:
    """Events in a stable order.

    Given a file or nothing, it holds them in memory, migrating legacy records on load. Given a
    warehouse folder, it is a lazy query: nothing is loaded until it is read, and changing a
    returned event changes nothing stored.
    """

    def __init__(self, filepath: PathLike | None = None, autoload: bool = True) -> None:
        self.filepath = filepath
        self.rejects: list[Reject] = []
        """The records of the loaded file that could not be used."""
        self._selection: Selection = InMemory()
        if filepath is not None and not autoload and _is_folder(filepath):
            self._selection = Stored(Reader(Warehouse(filepath)))  # which may be yet to be made
        elif filepath is not None and autoload:
            self.load()

    # Reading

    def __iter__(self) -> Iterator[CausalReasoningEvent]:
        return iter(self._selection)

    def __len__(self) -> int:
        return self._selection.count()

    @overload
    def __getitem__(self, index: int) -> CausalReasoningEvent: ...

    @overload
    def __getitem__(self, index: slice) -> list[CausalReasoningEvent]: ...

    def __getitem__(self, index: int | slice) -> CausalReasoningEvent | list[CausalReasoningEvent]:
        if isinstance(self._selection, InMemory):
            return self._selection.events[index]
        places = range(len(self))[index]
        if isinstance(places, int):
            return next(islice(self, places, None))
        forward = places[::-1] if places.step < 0 else places
        found = list(islice(self, forward.start, forward.stop, forward.step)) if places else []
        return found[::-1] if places.step < 0 else found

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} events>"

    @property
    def events(self) -> list[CausalReasoningEvent]:
        """All the events. For a warehouse this loads them; iterate to stream instead."""
        selection = self._selection
        return selection.events if isinstance(selection, InMemory) else list(selection)

    @events.setter
    def events(self, events: Iterable[CausalReasoningEvent]) -> None:
        if not isinstance(self._selection, InMemory):
            raise PtsError("a warehouse's events cannot be replaced, only added to")
        self._selection = InMemory(events)

    def get(self, event_id: str) -> CausalReasoningEvent | None:
        return self._selection.get(event_id)

    def by_event_type(self, event_type: str) -> list[CausalReasoningEvent]:
        return self.filter(event_type=event_type).events

    def by_granularity(self, granularity: str) -> list[CausalReasoningEvent]:
        return self.filter(granularity=granularity).events

    def by_query(self, query: str) -> list[CausalReasoningEvent]:
        return list(self._selection.narrowed(EventFilter(equal={"query": query})))

    def queries(self) -> list[str]:
        return self._selection.queries()

    def most_important(self, n: int = 10) -> list[CausalReasoningEvent]:
        """Return the findings with the largest |prob_delta|, none contradicted."""
        return self._selection.most_important(n)

    def most_surfaced(self, n: int = 10) -> list[CausalReasoningEvent]:
        """Return the latent events with the largest readout."""
        if self._selection.mixes_readout_scales():
            raise MixedScalesError
        return self._selection.most_surfaced(n)

    def filter(
        self,
        criteria: Mapping[str, Any] | None = None,
        event_type: str | None = None,
        granularity: str | None = None,
        category: str | None = None,
        is_positive: bool | None = None,
        min_prob_delta: float | None = None,
        min_readout_score: float | None = None,
        layer_range: tuple[int, int] | None = None,
        custom_filter: Callable[[CausalReasoningEvent], Any] | None = None,
        *,
        run_id: str | None = None,
        model_id: str | None = None,
        readout_method: str | None = None,
        min_answer_delta: float | None = None,
        min_score: None = None,
    ) -> Self:
        """Return the events that meet every condition given.

        Each threshold judges its own scale and passes every other kind of event. `run_id` may be
        a unique prefix or, in a warehouse, "latest". `min_score` exists only to be refused.
        """
        criteria = dict(criteria or {})
        if min_score is not None or "min_score" in criteria:
            raise NoMinScoreError
        equal = {
            "event_type": event_type,
            "granularity": granularity,
            "category": category,
            "is_positive": is_positive,
            "model_id": model_id,
            "readout_method": readout_method,
        }
        _check_names(equal, criteria)

        def predicate(event: CausalReasoningEvent) -> bool:
            matches = all(getattr(event, key, None) == value for key, value in criteria.items())
            return matches and (custom_filter is None or bool(custom_filter(event)))

        selection = self._selection if run_id is None else self._selection.of_run(run_id)
        selection = selection.narrowed(
            EventFilter(
                equal={name: value for name, value in equal.items() if value is not None},
                layer_range=layer_range,
                min_prob_delta=min_prob_delta,
                min_answer_delta=min_answer_delta,
                predicate=predicate if criteria or custom_filter else None,
            )
        )
        if min_readout_score is not None:
            if selection.mixes_readout_scales():
                raise MixedScalesError
            selection = selection.narrowed(EventFilter(min_readout_score=min_readout_score))
        narrowed = type(self)()
        narrowed._selection = selection
        return narrowed

    def summary(self) -> dict[str, Any]:
        """Return counts, and each scale's mean and maximum. No figure mixes two scales."""
        figures = self._selection.figures()
        if not figures["total_events"]:
            return {"total_events": 0}
        scales = {name: figures.pop(name) for name in ("probability", "cosine")}
        scales = {name: scale for name, scale in scales.items() if scale["count"]}
        only = next(iter(scales.values())) if len(scales) == 1 else {}
        return figures | {
            "average_readout_score": only.get("average"),
            "max_readout_score": only.get("max"),
            "readout_score_by_scale": scales,
            "average_score": figures["average_abs_prob_delta"],
            "max_score": figures["max_abs_prob_delta"],
        }

    # Writing

    def add_event(self, event: Any) -> CausalReasoningEvent | None:
        """Add an event or a legacy record. Return the event that holds its id, or None if bad."""
        usable = _usable([event])
        self._add(usable)
        return self._whole().get(usable[0].event_id) if usable else None

    def add_events(self, events: Iterable[Any]) -> None:
        """Add many. In a warehouse this commits in batches, which is far faster than one by one."""
        remaining = iter(events)
        while batch := list(islice(remaining, 10_000)):
            self._add(_usable(batch))

    def save(self, filepath: PathLike | None = None) -> None:
        """Replace the file with the events: as Parquet if its name says so, or else JSONL."""
        in_memory = isinstance(self._selection, InMemory)
        target = filepath or (self.filepath if in_memory else None)
        if target is None:
            raise PtsError("save needs the path of a JSONL file to write")
        if self.rejects:
            kept = write_rejects(Path(target), map(vars, self.rejects))
            _LOG.warning("%d unusable records are kept in %s", len(self.rejects), kept)
        write_records(Path(target), (event.to_dict() for event in self), EVENT_COLUMNS)
        if in_memory:
            self.filepath = target

    def load(self, filepath: PathLike | None = None) -> None:
        """Replace the contents with a file's or a warehouse's. Nothing there is changed."""
        source = filepath or self.filepath
        if source is None:
            raise PtsError("load needs the path of a file or a warehouse")
        self.filepath = source
        if _is_folder(source):
            self._selection, self.rejects = Stored(Reader(Warehouse.open(source))), []
        elif not Path(source).exists():
            _LOG.warning("there is no file %s yet, so nothing was loaded", source)
        else:
            self._selection, self.rejects = _load_file(Path(source))

    def _whole(self) -> Selection:
        selection = self._selection
        return Stored(selection.reader) if isinstance(selection, Stored) else selection

    def _add(self, events: list[CausalReasoningEvent]) -> None:
        if isinstance(self._selection, InMemory):
            for event in events:
                self._selection.add(event)
        elif isinstance(self._selection, Stored) and events:
            for reject in append_events(self._selection.reader.warehouse, events).first_rejects:
                _LOG.warning("an event went to `rejects`: %s", reject.reason)


def warehouse_of(storage: EventStorage) -> Warehouse | None:
    selection = storage._selection
    return selection.reader.warehouse if isinstance(selection, Stored) else None


def linked_by(warehouse: Warehouse, link_run_id: str, run_id: str | None) -> Selection:
    """Return a run's events, or all, with the links of one run alone."""
    return Stored(Reader(warehouse), run_id, linked_by=link_run_id)


class NoMinScoreError(PtsError, TypeError):
    def __init__(self) -> None:
        super().__init__(NO_MIN_SCORE)


def _is_folder(path: PathLike) -> bool:
    """A new path with no extension counts too, so that a mistyped warehouse is an error."""
    return Path(path).is_dir() or not (Path(path).exists() or Path(path).suffix)


def _check_names(equal: Mapping[str, Any], criteria: Mapping[str, Any]) -> None:
    """Refuse a misspelt name, which would otherwise select nothing."""
    for name, choices in _CHOICES.items():
        if equal[name] not in (None, *choices):
            raise PtsError(f"{name} is {brief(equal[name])}, not one of {', '.join(choices)}")
    for name in criteria.keys() - _ATTRIBUTES:
        raise PtsError(f"events have no field {brief(name)}; use custom_filter for metadata")


def _usable(records: Iterable[Any]) -> list[CausalReasoningEvent]:
    events = []
    for record in records:
        try:
            events.append(from_any_record(record))
        except (PtsError, TypeError) as error:
            _LOG.warning("a record was not added: %s", error)
    return events


def _load_file(path: Path) -> tuple[InMemory, list[Reject]]:
    events, rejects = InMemory(), []
    for index, arrival in enumerate(read_arrivals(str(path)) if path.stat().st_size else ()):
        problem, event = arrival.problem, arrival.event
        if event is not None and (first := events.add(event)) is not event:
            problem = conflict(to_row(first), to_row(event))
            if not problem:
                absorb(vars(first), vars(event))
        if problem:
            place: dict[str, Any] = {
                "file": arrival.file,
                "line": arrival.entry.line,
                "raw": arrival.entry.raw,
            }
            rejects.append(Reject(run_id="", record_index=index, reason=problem, **place))
    if rejects:
        _LOG.warning(
            "%d records of %s could not be used, and are in .rejects. At line %s, %s",
            *(len(rejects), path, rejects[0].line, rejects[0].reason),
        )
    return events, rejects
