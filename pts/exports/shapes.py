"""The records of each export format, and their declared types."""

from typing import Any

import pyarrow as pa

from pts.exports.sources import Source, Sources
from pts.ingest.legacy import from_any_record
from pts.runners.links.scoring import WEIGHTS
from pts.schema.events import EVENT_KINDS, CausalReasoningEvent
from pts.schema.rows import arrow_schema

Record = dict[str, Any]

_TEXT, _REAL, _WHOLE, _FLAG = pa.string(), pa.float64(), pa.int64(), pa.bool_()
_SOURCE = {"dataset_id": _TEXT, "dataset_item_id": _TEXT, "timestamp": _TEXT}
_ANCHOR_EXTRAS = {
    "suffix_context": _TEXT,
    "full_reasoning_trace": _TEXT,
    "alternatives_tested": pa.list_(_TEXT),
    "causal_dependencies": pa.list_(_WHOLE),
    "causal_dependents": pa.list_(_WHOLE),
    "failure_mode": _TEXT,
    "error_type": _TEXT,
}

SOURCE_COLUMNS = dict.fromkeys(Source._fields, _TEXT)
TOKEN_COLUMNS = {
    **dict.fromkeys(("model_id", "query", "pivot_context", "pivot_token"), _TEXT),
    "pivot_token_id": _WHOLE,
    **dict.fromkeys(("prob_before", "prob_after", "prob_delta"), _REAL),
    "is_positive": _FLAG,
    "task_type": _TEXT,
    **_SOURCE,
}
ANCHOR_COLUMNS = {
    **dict.fromkeys(("model_id", "query", "sentence"), _TEXT),
    "sentence_id": _WHOLE,
    "prefix_context": _TEXT,
    **dict.fromkeys(("prob_with_sentence", "prob_without_sentence", "prob_delta"), _REAL),
    "is_positive": _FLAG,
    "importance_score": _REAL,
    **dict.fromkeys(("sentence_category", "task_type"), _TEXT),
    **_ANCHOR_EXTRAS,
    **_SOURCE,
}
STEERING_COLUMNS = TOKEN_COLUMNS | {
    **dict.fromkeys(("event_id", "event_type"), _TEXT),
    "steering_vector": pa.list_(_REAL),
    "cluster_id": _WHOLE,
    "cluster_vector": pa.list_(_REAL),
    **dict.fromkeys(("reasoning_pattern", "category"), _TEXT),
    "steering_layer": _WHOLE,
}
IDS = pa.list_(_WHOLE)
_FINDING = {
    **dict.fromkeys(("original_query", "task_type", "event_id", "event_type", "category"), _TEXT),
    "chance_of": _TEXT,
    "prob_delta": _REAL,
    **SOURCE_COLUMNS,
}
DPO_COLUMNS = {
    **dict.fromkeys(("prompt", "chosen", "rejected"), _TEXT),
    **dict.fromkeys(("prompt_ids", "chosen_ids", "rejected_ids"), IDS),
    "metadata": pa.struct(
        _FINDING | {"prob_chosen": _REAL, "prob_rejected": _REAL, "counterpart_verified": _FLAG}
    ),
}
KTO_COLUMNS = {
    **dict.fromkeys(("prompt", "completion"), _TEXT),
    "label": _FLAG,
    **dict.fromkeys(("prompt_ids", "completion_ids"), IDS),
    "metadata": pa.struct(
        _FINDING | dict.fromkeys(("prob_before", "prob_after", "delta_low", "delta_high"), _REAL)
    ),
}
STEPWISE_COLUMNS = {
    "prompt": _TEXT,
    "completions": pa.list_(_TEXT),
    "labels": pa.list_(_FLAG),
    **dict.fromkeys(("values", "value_lows", "value_highs"), pa.list_(_REAL)),
    "prompt_ids": IDS,
    "completions_ids": pa.list_(IDS),
    "metadata": pa.struct(
        dict.fromkeys(("original_query", "trace_id", "source_id", "chance_of"), _TEXT)
        | SOURCE_COLUMNS
    ),
}
EVENT_COLUMNS = {
    name: _REAL if name == "score" else arrow_schema(table).field(name).type
    for table, kind in EVENT_KINDS.items()
    for name in kind.model_fields
    if name == "score" or (name in arrow_schema(table).names and name != "origin_run_id")
}
EDGE_COLUMNS = {
    **dict.fromkeys(("source_event_id", "target_event_id", "link_type"), pa.string()),
    "score": _REAL,
    "evidence": pa.struct(dict.fromkeys(WEIGHTS, _REAL)),
}


def to_legacy_pivotal_token(event: Any) -> Record:
    event = from_any_record(event)
    renamed = {
        "pivot_context": event.context,
        "pivot_token": event.label,
        "pivot_token_id": event.token_id,
    }
    return _record(event, TOKEN_COLUMNS, renamed)


def to_legacy_thought_anchor(event: Any) -> Record:
    event = from_any_record(event)
    renamed = {
        "sentence": event.label,
        "sentence_id": event.position,
        "prefix_context": event.context,
        "prob_with_sentence": event.prob_after,
        "prob_without_sentence": event.prob_before,
        "importance_score": None if event.prob_delta is None else abs(event.prob_delta),
        "sentence_category": event.category,
        **{name: event.metadata.get(name) for name in _ANCHOR_EXTRAS},
    }
    return _record(event, ANCHOR_COLUMNS, renamed)


def to_steering(event: CausalReasoningEvent, vectors: Record, source: Source) -> Record:
    given = to_legacy_pivotal_token(event) | vectors
    return _record(event, STEERING_COLUMNS, given) | source.known()


def about_finding(event: CausalReasoningEvent, sources: Sources) -> Record:
    """Return what a training record's metadata says of its finding."""
    names = ("prob_delta", "task_type", "event_id", "event_type", "category")
    outcome = sources.setting(sources.of(event).run_id, "outcome_name") or "success"
    return {"original_query": event.query, "chance_of": outcome} | {
        name: getattr(event, name) for name in names
    }


def to_event_record(event: CausalReasoningEvent, source: Source) -> Record:
    """An import moves the keys that no event has to its metadata. This moves them back."""
    record = event.to_dict()
    for name, value in source.known().items():
        if name not in type(event).model_fields:
            record[name] = value
            if record["metadata"].get(name) == value:
                del record["metadata"][name]
    return record


def _record(event: CausalReasoningEvent, columns: dict[str, Any], given: Record) -> Record:
    return {name: given[name] if name in given else getattr(event, name) for name in columns}
