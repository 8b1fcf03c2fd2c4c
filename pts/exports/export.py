"""Selects events for a format, and writes them."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain

from pts.errors import PtsError
from pts.exports import shapes
from pts.exports.dpo import preference_pairs
from pts.exports.files import write_records
from pts.exports.settings import Export
from pts.exports.steering import steering_records
from pts.runners.job_settings import PairSettings
from pts.runners.settings import ModelChoice
from pts.schema.events import (
    EVENT_FORK,
    EVENT_KINDS,
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_TOKEN,
    CausalReasoningEvent,
)
from pts.schema.ids import digest
from pts.schema.scales import MixedScalesError
from pts.store.filters import EventFilter

Events = Iterable[CausalReasoningEvent]

_FORMATS = {
    "causal_events": (tuple(EVENT_KINDS), shapes.EVENT_COLUMNS),
    "metatokens": ((EVENT_LATENT,), shapes.EVENT_COLUMNS),
    "pivotal_tokens": ((EVENT_TOKEN,), shapes.TOKEN_COLUMNS),
    "thought_anchors": ((EVENT_SENTENCE,), shapes.ANCHOR_COLUMNS),
    "dpo": ((EVENT_TOKEN,), shapes.DPO_COLUMNS),
    "steering": ((EVENT_TOKEN, EVENT_SENTENCE), shapes.STEERING_COLUMNS),
    "reasoning_patterns": ((EVENT_TOKEN, EVENT_SENTENCE), shapes.STEERING_COLUMNS),
}
_LEGACY_SHAPES = {
    "pivotal_tokens": shapes.to_legacy_pivotal_token,
    "thought_anchors": shapes.to_legacy_thought_anchor,
}
_OPTIONS_OF_EVERY_FORMAT = {"format", "allow_mixed", "hf_push", "hf_repo_id", "private"}
_EMITTED_OPTIONS = {"min_prob_delta", "max_pairs"}
_MODEL_OPTIONS = {*_EMITTED_OPTIONS, *ModelChoice.model_fields, "seed"}
_OPTIONS_BY_FORMAT = {
    "causal_events": {"min_prob_delta", "min_readout_score"},
    "metatokens": {"min_readout_score"},
    "pivotal_tokens": _EMITTED_OPTIONS,
    "thought_anchors": _EMITTED_OPTIONS,
    "dpo": {
        *PairSettings.model_fields,
        "find_rejected_tokens",
        "save_tokens",
        "tokens_output_path",
    },
    "steering": _MODEL_OPTIONS | {"layer_nums", "select_layer", "num_clusters", "pca_components"},
}


def export_events(events: Events, job: Export) -> int:
    """Write the export and return its size. An empty one writes nothing, and raises with why."""
    kinds, columns = _FORMATS[job.settings.format]
    _note_idle_options(job)
    columns = columns if job.settings.format == "dpo" else columns | shapes.SOURCE_COLUMNS
    records = _records(_unmixed(_selected(events, kinds, job), job), job)
    first = next(records, None)
    if first is None:
        reasons = describe_left_out(job) or "there are no events"
        raise PtsError(f"the {job.settings.format} export is empty: {reasons}")
    count = write_records(job.path, chain([first], records), columns, for_datasets=True)
    if repo_id := job.settings.hf_repo_id:
        from pts.exports.hub import Upload, push

        upload = Upload(repo_id=repo_id, private=job.settings.private)
        job.url = push(job.path, upload, job.observer.warn)
    return count


def kinds_in(job: Export) -> tuple[str, ...]:
    return _FORMATS[job.settings.format][0]


def _note_idle_options(job: Export) -> None:
    """Old scripts pass every flag to every format, so these are a note and not an error."""
    name = "steering" if job.settings.format == "reasoning_patterns" else job.settings.format
    used = _OPTIONS_OF_EVERY_FORMAT | _OPTIONS_BY_FORMAT[name]
    given = job.settings.model_fields_set - used
    if given:
        flags = ", ".join(f"--{option.replace('_', '-')}" for option in sorted(given))
        job.observer.note(f"The {name} format does not use {flags}.")


def describe_left_out(job: Export) -> str:
    return "; ".join(
        f"{count:,} left out because {reason}" for reason, count in job.left_out.most_common(6)
    )


def _records(events: Events, job: Export) -> Iterator[shapes.Record]:
    name = job.settings.format
    if name in ("causal_events", "metatokens"):
        return (shapes.to_event_record(event, job.sources.of(event)) for event in events)
    events = _each_finding_once(events, job)
    if name == "dpo":
        return preference_pairs(events, job)
    if job.settings.max_pairs is not None:
        events = _strongest(events, job.settings.max_pairs, job)
    if shape := _LEGACY_SHAPES.get(name):
        return (shape(event) | job.sources.of(event).known() for event in events)
    return steering_records(events, job)


def _selected(events: Events, kinds: tuple[str, ...], job: Export) -> Events:
    least_delta, least_readout = job.settings.min_prob_delta, job.settings.min_readout_score or None
    thresholds, scales = (
        EventFilter(min_prob_delta=least_delta, min_readout_score=least_readout),
        set(),
    )
    for event in events:
        is_latent = event.event_type == EVENT_LATENT
        if is_latent and least_readout and event.event_type in kinds:
            scales.add(event.readout_cosine is None)
        if len(scales) > 1:
            raise MixedScalesError
        if event.event_type not in kinds:
            kind = f"{'an' if event.event_type == EVENT_FORK else 'a'} {event.event_type}"
            job.left_out[f"it is {kind}, which this format does not hold"] += 1
        elif event.is_contradicted:
            job.left_out["its estimate contradicts its confirmed direction"] += 1
        elif event.is_set_aside:
            job.left_out["it rests on answers that were cut off and forced"] += 1
        elif thresholds.accepts(event) or (not is_latent and event.prob_delta is None):
            yield event
        elif is_latent:
            job.left_out[f"its readout is under --min-readout-score {least_readout}"] += 1
        else:
            job.left_out[f"its |prob_delta| is under --min-prob-delta {least_delta}"] += 1


def _unmixed(events: Events, job: Export) -> Events:
    settings = job.settings
    if settings.allow_mixed:
        return events
    # A lossless copy of what one import brought mixes nothing that was apart.
    is_copy = settings.format == "causal_events" and settings.min_prob_delta == 0
    return job.sources.unmixed(events, unless_one_run=is_copy)


def _each_finding_once(events: Events, job: Export) -> Events:
    """Drop the repeats from traces that share a prefix: these shapes have no trace to tell them."""
    seen = set()
    for event in events:
        if event.trace_id is not None:
            run = event.origin_run_id or event.run_id
            key = digest(run, event.event_type, event.context, event.label, event.prob_delta)
            if key in seen:
                job.left_out["another trace has the same finding"] += 1
                continue
            seen.add(key)
        yield event


def _strongest(events: Events, count: int, job: Export) -> Events:
    total = 0

    def size(event: CausalReasoningEvent) -> float:
        nonlocal total
        total += 1
        return event.effect_size or 0.0

    kept = heapq.nlargest(count, events, key=size)
    if total > count:
        job.left_out["of --max-pairs"] += total - count
    return kept
