"""Selects events for a format, and writes them."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from pts.errors import PtsError
from pts.exports import shapes
from pts.exports.dpo import preference_pairs
from pts.exports.files import write_records
from pts.exports.kto import unpaired_preferences
from pts.exports.settings import Export
from pts.exports.splits import held_out_path, write_splits
from pts.exports.steering import steering_records
from pts.exports.stepwise import stepwise_records
from pts.runners.backend import Run
from pts.runners.job_settings import PairSettings
from pts.runners.settings import ModelChoice
from pts.schema.events import (
    EMITTED,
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

TRAINERS = {"dpo": "DPOTrainer", "kto": "KTOTrainer", "stepwise": "PRMTrainer"}
_FORMATS = {
    "causal_events": (tuple(EVENT_KINDS), shapes.EVENT_COLUMNS),
    "metatokens": ((EVENT_LATENT,), shapes.EVENT_COLUMNS),
    "pivotal_tokens": ((EVENT_TOKEN,), shapes.TOKEN_COLUMNS),
    "thought_anchors": ((EVENT_SENTENCE,), shapes.ANCHOR_COLUMNS),
    "dpo": (EMITTED, shapes.DPO_COLUMNS),
    "kto": (EMITTED, shapes.KTO_COLUMNS),
    "stepwise": (("curves",), shapes.STEPWISE_COLUMNS),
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
_TRAINING_OPTIONS = {"granularity", "test_share"}
_OPTIONS_BY_FORMAT = {
    "causal_events": {"min_prob_delta", "min_readout_score"},
    "metatokens": {"min_readout_score"},
    "pivotal_tokens": _EMITTED_OPTIONS,
    "thought_anchors": _EMITTED_OPTIONS,
    "dpo": {
        *PairSettings.model_fields,
        *_TRAINING_OPTIONS,
        "find_rejected_tokens",
        "save_tokens",
        "tokens_output_path",
    },
    "kto": _EMITTED_OPTIONS | _TRAINING_OPTIONS | {"balance", "seed"},
    "stepwise": _TRAINING_OPTIONS | {"step_threshold"},
    "steering": _MODEL_OPTIONS
    | {"include_harmful", "layer_nums", "select_layer", "num_clusters", "pca_components"},
}


def export_events(events: Events, job: Export) -> int:
    """Write the export and return its size. An empty one writes nothing, and raises with why."""
    _note_idle_options(job)
    return _write(_records(_unmixed(_selected(events, kinds_in(job), job), job), job), job)


def export_steps(runs: Sequence[Run], job: Export) -> int:
    """Do the same for `stepwise`, whose records are traces."""
    _note_idle_options(job)
    return _write(stepwise_records(runs, job), job)


def _write(records: Iterator[shapes.Record], job: Export) -> int:
    settings, path, columns = job.settings, job.path, _FORMATS[job.settings.format][1]
    trainer, first = TRAINERS.get(settings.format), next(records, None)
    if first is None:
        nothing = (
            "no trace was searched" if settings.format == "stepwise" else "there are no events"
        )
        raise PtsError(
            f"the {settings.format} export is empty: {describe_left_out(job) or nothing}"
        )
    records, columns = chain([first], records), columns | ({} if trainer else shapes.SOURCE_COLUMNS)
    if trainer and settings.test_share:
        job.written = write_splits(path, records, columns, settings.test_share, job.sources)
    else:
        job.written = {path: write_records(path, records, columns, for_datasets=True)}
        if trainer and held_out_path(path).exists():
            job.observer.warn(
                f"{path} now holds every question, even those of {held_out_path(path)}."
            )
    if trainer:
        job.observer.warn(
            f"Train with pts.trl_trainer({trainer}, ...). By itself TRL's trainer encodes the text "
            "again, adds tokens that were never sampled, and cuts long rows."
        )
    if repo_id := settings.hf_repo_id:
        from pts.exports.hub import Upload, push

        upload = Upload(repo_id=repo_id, private=settings.private)
        job.url = push(list(job.written), upload, job.observer.warn)
    return sum(job.written.values())


def kinds_in(job: Export) -> tuple[str, ...]:
    """Return the tables that its records come from."""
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
    if name == "kto":
        return unpaired_preferences(events, job)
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
    scale = job.settings.granularity if job.settings.format in TRAINERS else None
    for event in events:
        is_latent = event.event_type == EVENT_LATENT
        if is_latent and least_readout and event.event_type in kinds:
            scales.add(event.readout_cosine is None)
        if len(scales) > 1:
            raise MixedScalesError
        if event.event_type not in kinds:
            kind = f"{'an' if event.event_type == EVENT_FORK else 'a'} {event.event_type}"
            job.left_out[f"it is {kind}, which this format does not hold"] += 1
        elif scale not in (None, event.granularity):
            job.left_out[f"of --granularity {scale}"] += 1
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
