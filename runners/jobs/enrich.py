"""`pts enrich`: what a lens reads before each stored finding or fork, as a new run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.job import Description, Job, Task
from pts.runners.job_settings import EnrichSettings
from pts.runners.lens.probe import Passage, Probe, probe_of
from pts.runners.lens.windows import Source, WindowReader
from pts.runners.links.linking import LINK_VERSION, append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.models.loading import LanguageModel, local_model
from pts.runners.models.text import prompt_within
from pts.runners.observer import Logged, Observer
from pts.runners.places import Placed, Places, UnverifiableError, of_one_model
from pts.schema.categories import get_classifier
from pts.schema.events import MEASURED, CausalReasoningEvent, LatentMetatokenEvent
from pts.schema.ids import digest
from pts.schema.records import Reject, Window
from pts.store.run_writer import RunWriter
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import Warehouse

Numbered = list[tuple[int, CausalReasoningEvent]]


class Enrich(Job[EnrichSettings, Numbered]):
    kind, settings_type, unit_name = "enrich", EnrichSettings, "questions"

    def __init__(
        self, settings: EnrichSettings, warehouse: Warehouse, observer: Observer, source_run_id: str
    ) -> None:
        super().__init__(settings, warehouse, observer)
        events = [e for e in Stored(Reader(warehouse), source_run_id) if e.event_type in MEASURED]
        if not events:
            raise PtsError(f"run {source_run_id[:12]} has no finding or fork to enrich")
        if len({event.model_id for event in events}) > 1:
            events = list(of_one_model(events, settings, observer, noun="event"))
        self._source_run_id, self._events, self._places = source_run_id, events, Places(warehouse)
        self.units = _by_question(events)

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        return cls(EnrichSettings.taken_from(values), warehouse, observer, run["source_run_id"])

    def load(self) -> None:
        first = self._places.of(self._events[0])
        model = local_model(first.model_source(self.settings))
        first.refuse_other(model, self.settings)
        self._probe = probe_of(model, self.settings, self.observer)

    def describe(self, runs: Sequence[Run]) -> Description:
        data_hash = digest([event.event_id for event in self._events])
        fields = {"source_run_id": self._source_run_id, "data_hash": data_hash}
        return Description(_identity_of(self._probe), self._probe.model.runtime() | fields)

    def stages(self, run: RunWriter) -> Iterator[Sequence[Numbered]]:
        yield self.units
        nodes = stored_nodes(self.warehouse, [self._source_run_id, run.run_id])
        read = {event.event_id for event in self._events}
        own = [node for node in nodes if node.event_id in read or node.run_id == run.run_id]
        append_links(run, own, self.settings)

    def work(self, task: Task[Numbered]) -> Iterable[Any]:
        return _read_question(task, self._places, self._probe, self.run.run_id)


def enrich_in_memory(
    events: Sequence[CausalReasoningEvent], model: LanguageModel, settings: EnrichSettings
) -> list[CausalReasoningEvent]:
    """Return the latent events, outside any warehouse. What is skipped is logged."""
    observer, latents = Logged(), list[CausalReasoningEvent]()
    for event in events:
        Placed(event, None).refuse_other(model, settings)
    probe = probe_of(model, settings, observer)
    run_id = digest(settings.affecting_results() | _identity_of(probe))
    for own in _by_question(events):
        for row in _read_question(Task(0, own), Places(None), probe, run_id):
            if isinstance(row, Reject):
                observer.warn(f"skipped {row.raw}: {row.reason}")
            elif isinstance(row, LatentMetatokenEvent):
                latents.append(row)
    return latents


def _by_question(events: Sequence[CausalReasoningEvent]) -> list[Numbered]:
    questions: dict[str | None, Numbered] = {}
    for number, event in enumerate(events):
        questions.setdefault(event.query, []).append((number, event))
    return list(questions.values())


def _read_question(
    task: Task[Numbered], places: Places, probe: Probe, run_id: str
) -> Iterator[LatentMetatokenEvent | Window | Reject]:
    # The same model may have moved to another folder. Links need one name for it.
    model, sources, keeps_name = probe.model, [], True
    for number, event in task.unit:
        placed = places.of(event)
        keeps_name &= event.model_id not in (None, "unknown") and placed.is_of(model)
        try:
            sources.append(_source(placed, model))
        except UnverifiableError as error:
            place: dict[str, Any] = {"record_index": number, "file": "", "line": None}
            yield Reject(run_id=run_id, reason=str(error), raw=event.event_id, **place)
    name = None if keeps_name else model.model_id
    reader = WindowReader(probe=probe, run_id=run_id, question_index=task.number, model_id=name)
    traces = places.traces_beside(task.unit[0][1]) if keeps_name else ()
    yield from reader.read(sources, [Passage(ids, start) for start, ids in traces])


def _identity_of(probe: Probe) -> dict[str, Any]:
    own = {"link_version": LINK_VERSION, "lexicon": get_classifier().fingerprint}
    return probe.identity | probe.model.identity | own


def _source(placed: Placed, model: LanguageModel) -> Source:
    event, place, ids = placed.event, placed.place, placed.context_ids(model)
    if place and placed.is_of(model):
        return Source(event, place.trace_ids, len(ids), place.prompt_length, has_trace=True)
    prompt = prompt_within(model.tokenizer, ids, event.query or "") or ()
    return Source(event, ids, len(ids), len(prompt), has_trace=place is not None)
