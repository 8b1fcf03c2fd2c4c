"""Any record that codelion/pts has written, to an event's fields.

Each shape is mapped by the column, for many records at once. One record is a column of one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from pts.errors import PtsError, brief
from pts.ingest.spellings import tidy
from pts.schema.categories import get_classifier
from pts.schema.columns import Columns
from pts.schema.events import (
    EVENT_KINDS,
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_TOKEN,
    FIELD_NAMES,
    CausalReasoningEvent,
)
from pts.schema.ids import legacy_event_ids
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
KNOWN = frozenset().union(
    _SHARED, _TOKEN_KEYS, _ANCHOR_KEYS, _TOKEN_EXTRAS, _ANCHOR_EXTRAS, *FIELD_NAMES.values()
)
_TOKEN_RENAMED = {
    "pivot_token_id": "token_id",
    "prob_before": "prob_before",
    "prob_after": "prob_after",
}
_ANCHOR_RENAMED = {
    "sentence_id": "position",
    "prob_without_sentence": "prob_before",
    "prob_with_sentence": "prob_after",
    "verification_score": "confidence",
}
_ANCHOR_TAGS = ["sentence_pts", "thought_anchor", "migrated"]
_UNNAMED = "?"
_DEFAULT_IF_NULL = ("context", "schema_version", "granularity", "visibility")

DECIDING = (*_DEFAULT_IF_NULL, "pivot_token", "sentence", "sentence_id", "prob_delta")
"""Records are mapped together if they have the same keys and `event_type`, and nulls in these."""


def from_any_record(record: Any) -> CausalReasoningEvent:
    """Return the event for a legacy token, anchor or steering record, or for an event's dict."""
    if isinstance(record, CausalReasoningEvent):
        return record
    return _one(event_fields, record)


def from_legacy_pivotal_token(record: Any) -> CausalReasoningEvent:
    return _one(_tokens, record)


def from_legacy_thought_anchor(record: Any) -> CausalReasoningEvent:
    return _one(_anchors, record)


def event_fields(records: Columns, count: int) -> Columns:
    """Return the fields, not yet validated, of `count` tidied records."""
    first = {key: values[0] for key, values in records.items()}
    # A table that mixes shapes gives each row every column, so null keys decide nothing.
    if first.get("event_type") is not None and (first.get("granularity") or "label" in first):
        return _events(records, count)
    if first.get("pivot_token") is not None:
        return _tokens(records, count)
    if first.get("sentence") is not None and first.get("sentence_id") is not None:
        return _anchors(records, count)
    raise PtsError(_what_it_looks_like(first))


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
        fields = {name: [value] for name, value in vars(event).items()}
        vars(event)["event_id"] = recipe_ids(fields)[0]
    return event


def recipe_ids(events: Columns) -> list[str]:
    """Return codelion/pts's ids for validated events of one kind."""
    kind = events["event_type"][0]
    if kind == EVENT_TOKEN:
        place = [events["context"]]
    elif kind == EVENT_SENTENCE:
        place = [events["position"]]
    elif kind == EVENT_LATENT:
        sources = [metadata.get("source_event_id") for metadata in events["metadata"]]
        place = [events["context"], sources, events["layer"], events["position"]]
    else:
        raise PtsError("event_id is missing")
    return legacy_event_ids(kind, events["model_id"], events["query"], *place, events["label"])


def _one(mapped: Callable[[Columns, int], Columns], record: Any) -> CausalReasoningEvent:
    if not isinstance(record, dict):
        record = record.to_dict() if hasattr(record, "to_dict") else record
        if not isinstance(record, Mapping):
            raise TypeError(f"it is {brief(record)}, not an object with named fields")
    fields = mapped({key: [value] for key, value in tidy(record, KNOWN).items()}, 1)
    return build_event({name: values[0] for name, values in fields.items()})


def _events(records: Columns, count: int) -> Columns:
    """Keys that the kind lacks go to `metadata`, but for the empty columns of other kinds."""
    kind = EVENT_KINDS.get(str(records["event_type"][0]))
    own = FIELD_NAMES[kind] if kind else KNOWN
    fields = {
        key: values
        for key, values in records.items()
        if key in own and not (key in _DEFAULT_IF_NULL and values[0] is None)
    }
    if others := {key: values for key, values in records.items() if key not in own}:
        extras = _rows(others, KNOWN & others.keys(), lambda value: value is not None)
        fields["metadata"] = [
            extra | (given or {}) if extra and isinstance(given or {}, dict) else given
            for extra, given in zip(extras, fields.get("metadata", [{}] * count), strict=True)
        ]
    return fields


def _tokens(records: Columns, count: int) -> Columns:
    labels, contexts = (_texts(records, key, count) for key in ("pivot_token", "pivot_context"))
    # A steering row names its event, and puts a sentence under pivot_token too.
    named = {key: records[key] for key in ("event_id", "event_type", "category") if key in records}
    is_sentence = named.get("event_type", [None])[0] == EVENT_SENTENCE
    same = {
        "event_type": EVENT_TOKEN,
        "search_method": "sentence_pts" if is_sentence else "token_pts",
        "intervention_type": None if is_sentence else "append_token",
        "tags": _ANCHOR_TAGS if is_sentence else ["token_pts", "migrated"],
    }
    repeated = {"pivot_context": contexts, "pivot_token": labels}
    fields = _migrated(records, count, same, _TOKEN_RENAMED) | {
        "label": labels,
        "context": contexts,
        "category": get_classifier().classify_all(list(map(str, labels))),
        "metadata": _metadata(records, {*_TOKEN_KEYS, *named}, (), repeated, "v1_pivotal_token"),
    }
    for key, values in named.items():
        usual = fields.get(key, [None] * count)
        fields[key] = [v if _is_filled(v) else u for v, u in zip(values, usual, strict=True)]
    return fields


def _anchors(records: Columns, count: int) -> Columns:
    labels, contexts = (_texts(records, key, count) for key in ("sentence", "prefix_context"))
    same = {
        "event_type": EVENT_SENTENCE,
        "search_method": "sentence_pts",
        "intervention_type": "replace_sentence",
        "tags": _ANCHOR_TAGS,
    }
    fields = _migrated(records, count, same, _ANCHOR_RENAMED)
    given = records.get("sentence_category", [None] * count)
    unlabelled = [str(label) for label, own in zip(labels, given, strict=True) if not own]
    guessed = iter(get_classifier().classify_all(unlabelled, "sentence"))
    repeated = {"sentence": labels, "sentence_id": fields["position"], "prefix_context": contexts}
    return fields | {
        "label": labels,
        "context": contexts,
        "category": [LEGACY_CATEGORIES.get(str(c), c) if c else next(guessed) for c in given],
        "metadata": _metadata(records, _ANCHOR_KEYS, _ANCHOR_EXTRAS, repeated, "v1_thought_anchor"),
    }


def _texts(records: Columns, key: str, count: int) -> list[Any]:
    return [value or "" for value in records.get(key, [None] * count)]


def _migrated(
    records: Columns, count: int, same: Mapping[str, Any], renamed: Mapping[str, str]
) -> Columns:
    fields: Columns = {
        k: [v] * count for k, v in {"model_id": "unknown", "query": "", **same}.items()
    }
    fields |= {name: records.get(key, [None] * count) for key, name in renamed.items()}
    fields |= {key: records[key] for key in _SHARED if key in records}
    if fields.get("prob_delta", [0])[0] is None:
        del fields["prob_delta"]
    return fields


def _metadata(
    records: Columns,
    mapped: set[str],
    keep_null: Collection[str],
    repeated: Mapping[str, Sequence[Any]],
    shape: str,
) -> list[dict[str, Any]]:
    """Return the keys with no field of their own, less the empty columns of other shapes."""
    count = len(next(iter(repeated.values())))
    others = {k: v for k, v in records.items() if k not in mapped and k not in _SHARED}
    optional = {key for key in others if key in KNOWN and key not in keep_null}
    columns = {**others, **repeated, "migrated_from": [shape] * count}
    return _rows(columns, optional, _is_filled)


def _rows(
    columns: Columns,
    optional: Collection[str],
    is_kept: Callable[[Any], bool],
) -> list[dict[str, Any]]:
    rows = [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]
    for key in optional:
        for row in rows if not all(columns[key]) else ():
            if not is_kept(row[key]):
                del row[key]
    return rows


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
