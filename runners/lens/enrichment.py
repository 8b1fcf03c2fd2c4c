"""`pts enrich`: what a lens reads before each stored token and sentence, as a new run."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pts.errors import PtsError
from pts.runners.lens.probe import Probe
from pts.runners.lens.windows import ENRICH_VERSION, Source, WindowReader
from pts.runners.links.linking import LINK_VERSION, append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.models.loading import LanguageModel, current_threads, using_threads
from pts.runners.models.text import prompt_within
from pts.runners.observer import Observer
from pts.runners.origins import Origins, UnverifiableError, of_one_model
from pts.runners.settings import LensSettings, ModelChoice
from pts.schema.categories import get_classifier
from pts.schema.events import EMITTED, CausalReasoningEvent, LatentMetatokenEvent
from pts.schema.ids import digest
from pts.schema.records import Manifest, Reject, Window
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

_LOG = logging.getLogger("pts")

Events = Sequence[CausalReasoningEvent]


def enrich(
    events: Iterable[CausalReasoningEvent],
    warehouse: Warehouse,
    choice: ModelChoice,
    settings: LensSettings,
    *,
    source_run_id: str,
    observer: Observer,
) -> str:
    """Enrich and link the tokens and sentences among `events`. Return the new run's id."""
    emitted = [event for event in events if event.event_type in EMITTED]
    if not emitted:
        raise PtsError(f"run {source_run_id[:12]} has no pivotal token or thought anchor to enrich")
    if len({event.model_id for event in emitted}) > 1:
        emitted = list(of_one_model(emitted, choice, observer, noun="event"))
    origins = Origins(warehouse, choice)
    probe = Probe(origins.model(emitted[0]), settings)
    manifest = _manifest(probe, emitted, source_run_id, choice)
    if probe.lens.caveat:
        observer.warn(probe.lens.caveat)
    if is_complete(warehouse, manifest.run_id, observer.note):
        return manifest.run_id
    threads = earlier_attempt(warehouse, manifest.run_id).get("threads") or manifest.threads
    manifest = replace(manifest, threads=threads)
    numbers = {event.event_id: number for number, event in enumerate(emitted)}

    def skipped(event: CausalReasoningEvent, reason: str) -> Reject:
        place: dict[str, Any] = {"record_index": numbers[event.event_id], "file": "", "line": None}
        return Reject(run_id=manifest.run_id, reason=reason, raw=event.event_id, **place)

    with using_threads(threads), RunWriter(Writer(warehouse), manifest) as run:
        stored = run.stored("latent_metatoken", "distinct source_event_id")
        done = {row["source_event_id"] for row in stored}
        questions = list(enumerate(_by_question(emitted)))
        left = [(n, own) for n, own in questions if done.isdisjoint(e.event_id for e in own)]
        observer.start(len(questions), done=len(questions) - len(left), unit="questions")
        for index, own in left:
            rows = _read_question(own, origins, probe, run.run_id, index, skipped)
            run.add(*rows, unit=index)
            observer.advance_to(index + 1)
        run.flush()
        nodes = stored_nodes(warehouse, [source_run_id, run.run_id])
        append_links(
            run, [n for n in nodes if n.event_id in numbers or n.run_id == run.run_id], settings
        )
    return manifest.run_id


def enrich_in_memory(
    events: Events, model: LanguageModel, choice: ModelChoice, settings: LensSettings
) -> list[CausalReasoningEvent]:
    """Return the latent events, outside any warehouse. What is skipped is logged."""
    origins, probe = Origins(None, choice, model), Probe(model, settings)
    for event in events:
        origins.model(event)
    if probe.lens.caveat:
        _LOG.warning("%s", probe.lens.caveat)

    def skipped(event: CausalReasoningEvent, reason: str) -> None:
        _LOG.warning("skipped %s: %s", event.event_id, reason)

    run_id = digest(_identity_of(probe))
    return [
        row
        for own in _by_question(events)
        for row in _read_question(own, origins, probe, run_id, 0, skipped)
        if isinstance(row, LatentMetatokenEvent)
    ]


def _by_question(events: Events) -> list[Events]:
    questions: dict[str | None, list[CausalReasoningEvent]] = {}
    for event in events:
        questions.setdefault(event.query, []).append(event)
    return list(questions.values())


def _read_question(
    events: Events,
    origins: Origins,
    probe: Probe,
    run_id: str,
    question_index: int,
    skipped: Callable[[CausalReasoningEvent, str], Reject | None],
) -> Iterator[LatentMetatokenEvent | Window | Reject]:
    model, sources = probe.model, []
    for event in events:
        try:
            sources.append(_source(event, origins, model))
        except UnverifiableError as error:
            yield from filter(None, [skipped(event, str(error))])
    # The same model may have moved to another folder. Links need one name for it.
    keeps_name = all(
        event.model_id not in (None, "unknown") and origins.is_own(event, model) for event in events
    )
    yield from WindowReader(
        probe=probe,
        run_id=run_id,
        question_index=question_index,
        model_id=None if keeps_name else model.model_id,
    ).read(sources)


def _identity_of(probe: Probe) -> dict[str, Any]:
    """Return all that affects an enrichment, but for its events."""
    model = probe.model
    used = LensSettings.model_fields.keys() - {"jlens_path", "workspace_layer_fraction"}
    return (
        probe.settings.model_dump(mode="json", include=used)
        | probe.lens.identity
        | {
            "workspace_layers": probe.lens.layers,
            "enrich_version": ENRICH_VERSION,
            "link_version": LINK_VERSION,
            "model_revision": model.revision,
            "dtype": model.dtype_name,
            "device_type": model.device.type,
            "lexicon": get_classifier().fingerprint,
        }
    )


def _source(event: CausalReasoningEvent, origins: Origins, model: LanguageModel) -> Source:
    ids, place = origins.context_ids(event, model), origins.place(event)
    if place and origins.is_own(event, model):
        return Source(event, place.trace_ids, len(ids), place.prompt_length, has_trace=True)
    prompt = prompt_within(model.tokenizer, ids, event.query or "") or ()
    return Source(event, ids, len(ids), len(prompt), has_trace=place is not None)


def _manifest(probe: Probe, events: Events, source_run_id: str, choice: ModelChoice) -> Manifest:
    model, identity = probe.model, _identity_of(probe)
    data_hash = digest([event.event_id for event in events])
    return Manifest(
        run_id=digest(identity, data_hash),
        kind="enrich",
        source_run_id=source_run_id,
        model_id=model.model_id,
        model_revision=model.revision,
        data_hash=data_hash,
        **model.runtime(),
        threads=current_threads(),
        settings=identity
        | {
            "jlens_path": probe.settings.jlens_path,
            "allow_model_mismatch": choice.allow_model_mismatch,
        },
        **provenance(),
    )
