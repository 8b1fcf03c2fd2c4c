"""Any record that codelion/pts has written, to an event."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from pts.errors import PtsError, brief
from pts.ingest.spellings import tidy
from pts.schema.categories import classify_event_label
from pts.schema.events import (
    EVENT_KINDS,
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_TOKEN,
    FIELD_NAMES,
    CausalReasoningEvent,
)
from pts.schema.ids import legacy_event_id
from pts.schema.values import describe

LEGACY_CATEGORIES = {
    "problem_setup": "interpretation",
    "plan_generation": "planning",
    "active_computation": "computation",
    "uncertainty_management": "uncertainty",
    "result_consolidation": "consolidation",
    "self_checking": "verification",
    "final_answer_emission": "final_answer",
}

_SHARED = {
    *("model_id", "query", "task_type", "dataset_id", "dataset_item_id", "timestamp"),
    *("prob_delta", "is_positive"),
}
_TOKEN_KEYS = {"pivot_token", "pivot_context", "pivot_token_id", "prob_before", "prob_after"}
_ANCHOR_KEYS = {
    *("sentence", "sentence_id", "prefix_context", "prob_with_sentence", "prob_without_sentence"),
    *("sentence_category", "importance_score"),
}
_TOKEN_EXTRAS = {
    *("rejected_token", "rejected_token_id", "steering_vector", "cluster_id", "cluster_vector"),
    *("reasoning_pattern", "steering_layer", "rejected_prob"),
    *("chosen_token", "chosen_token_id", "chosen_prob"),
}
_ANCHOR_EXTRAS = {
    *("suffix_context", "full_reasoning_trace", "sentence_embedding", "alternatives_embeddings"),
    *("causal_dependencies", "causal_dependents", "logical_relationship", "failure_mode"),
    *("error_type", "correction_suggestion", "verification_score", "verification_method"),
    *("arithmetic_errors", "attention_entropy", "attention_focus_score", "alternatives_tested"),
    "dependency_sentences",
}
_KNOWN = frozenset().union(
    _SHARED, _TOKEN_KEYS, _ANCHOR_KEYS, _TOKEN_EXTRAS, _ANCHOR_EXTRAS, *FIELD_NAMES.values()
)
_MAPPED_FROM_TOKEN = _SHARED | _TOKEN_KEYS
_MAPPED_FROM_ANCHOR = _SHARED | _ANCHOR_KEYS
_UNNAMED = "?"


def from_any_record(record: Any) -> CausalReasoningEvent:
    """Return the event for a legacy token, anchor or steering record, or for an event's dict."""
    if isinstance(record, CausalReasoningEvent):
        return record
    fields = _tidied(record)
    # A table that mixes shapes gives each row every column, so null keys decide nothing.
    if fields.get("event_type") is not None and (fields.get("granularity") or "label" in fields):
        return _event(fields)
    if fields.get("pivot_token") is not None:
        return _token(fields)
    if fields.get("sentence") is not None and fields.get("sentence_id") is not None:
        return _anchor(fields)
    raise PtsError(_what_it_looks_like(fields))


def from_legacy_pivotal_token(record: Any) -> CausalReasoningEvent:
    return _token(_tidied(record))


def from_legacy_thought_anchor(record: Any) -> CausalReasoningEvent:
    return _anchor(_tidied(record))


def build_event(fields: dict[str, Any]) -> CausalReasoningEvent:
    """Validate an event's fields. One that has no id gets codelion/pts's; a given id is kept."""
    needs_id = not fields.get("event_id")
    if needs_id:
        fields["event_id"] = _UNNAMED
    try:
        event = CausalReasoningEvent.from_dict(fields)
    except ValidationError as error:
        raise PtsError(describe(error)) from error
    if needs_id:
        vars(event)["event_id"] = _recipe_id(event)
    return event


def _recipe_id(event: CausalReasoningEvent) -> str:
    place: tuple[Any, ...]
    if event.event_type == EVENT_TOKEN:
        place = (event.context,)
    elif event.event_type == EVENT_SENTENCE:
        place = (event.position,)
    elif event.event_type == EVENT_LATENT:
        place = (event.context, event.metadata.get("source_event_id"), event.layer, event.position)
    else:
        raise PtsError("event_id is missing")
    return legacy_event_id(event.event_type, event.model_id, event.query, *place, event.label)


def _tidied(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        record = record.to_dict() if hasattr(record, "to_dict") else record
        if not isinstance(record, Mapping):
            raise TypeError(f"it is {brief(record)}, not an object with named fields")
    return tidy(record, _KNOWN)


def _event(fields: dict[str, Any]) -> CausalReasoningEvent:
    kind = EVENT_KINDS.get(str(fields["event_type"]))
    own = FIELD_NAMES[kind] if kind else _KNOWN
    for key in [key for key, value in fields.items() if value is None]:
        if key in ("context", "schema_version", "granularity", "visibility") or (
            key in _KNOWN and key not in own
        ):
            del fields[key]
    return build_event(fields)


def _token(record: dict[str, Any]) -> CausalReasoningEvent:
    label, context = record.get("pivot_token") or "", record.get("pivot_context") or ""
    metadata = _unmapped(record, _MAPPED_FROM_TOKEN, keep_null=())
    metadata |= {"pivot_context": context, "pivot_token": label}
    metadata["migrated_from"] = "v1_pivotal_token"
    # A steering row names its event, and puts a sentence under pivot_token too.
    own: dict[str, Any] = {
        key: metadata.pop(key) for key in ("event_id", "event_type", "category") if key in metadata
    }
    if own.get("event_type") == EVENT_SENTENCE:
        own |= {"search_method": "sentence_pts", "intervention_type": None}
        own["tags"] = ["sentence_pts", "thought_anchor", "migrated"]
    return _migrated(
        record,
        {
            "event_type": EVENT_TOKEN,
            "label": label,
            "context": context,
            "token_id": record.get("pivot_token_id"),
            "prob_before": record.get("prob_before"),
            "prob_after": record.get("prob_after"),
            "category": classify_event_label(str(label)),
            "search_method": "token_pts",
            "intervention_type": "append_token",
            "tags": ["token_pts", "migrated"],
            "metadata": metadata,
        }
        | own,
    )


def _anchor(record: dict[str, Any]) -> CausalReasoningEvent:
    label, context = record.get("sentence") or "", record.get("prefix_context") or ""
    position, category = record.get("sentence_id"), record.get("sentence_category")
    metadata = _unmapped(record, _MAPPED_FROM_ANCHOR, keep_null=_ANCHOR_EXTRAS)
    metadata |= {"sentence": label, "sentence_id": position, "prefix_context": context}
    metadata["migrated_from"] = "v1_thought_anchor"
    return _migrated(
        record,
        {
            "event_type": EVENT_SENTENCE,
            "label": label,
            "context": context,
            "position": position,
            "prob_before": record.get("prob_without_sentence"),
            "prob_after": record.get("prob_with_sentence"),
            "confidence": record.get("verification_score"),
            "category": LEGACY_CATEGORIES.get(str(category), category)
            or classify_event_label(str(label), "sentence"),
            "search_method": "sentence_pts",
            "intervention_type": "replace_sentence",
            "tags": ["sentence_pts", "thought_anchor", "migrated"],
            "metadata": metadata,
        },
    )


def _migrated(record: dict[str, Any], fields: dict[str, Any]) -> CausalReasoningEvent:
    fields["model_id"], fields["query"] = "unknown", ""
    for key in _SHARED:
        if key in record:
            fields[key] = record[key]
    if fields.get("prob_delta") is None:
        fields.pop("prob_delta", None)
    return build_event(fields)


def _unmapped(record: dict[str, Any], mapped: set[str], *, keep_null: Any) -> dict[str, Any]:
    """Return the keys with no field of their own, less the empty columns of other shapes."""
    if record.keys() <= mapped:
        return {}
    return {
        key: value
        for key, value in record.items()
        if key not in mapped and (key not in _KNOWN or key in keep_null or _is_filled(value))
    }


def _is_filled(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | dict) and not value)


def _what_it_looks_like(fields: Mapping[str, Any]) -> str:
    keys = {str(key).lower() for key in fields}
    if {"chosen", "rejected"} <= keys:
        return "it is a DPO pair, which holds no event; import the file that it was exported from"
    if "prompt" in keys and keys & {"mapping", "answers"}:
        return "it is a task, not a result; run it with `pts loop sweep --tasks`"
    if keys & {"question", "problem", "instruction"}:
        return "it is a question, not a result; search it with `pts run --dataset`"
    return (
        f"it has the keys {brief(list(fields), 120)}, and no value for event_type, pivot_token, "
        "or sentence with sentence_id"
    )
