"""Functions that build events, with codelion/pts's ids, tags and metadata."""

from typing import Any

from pts.ingest.legacy import from_any_record, from_legacy_pivotal_token, from_legacy_thought_anchor
from pts.schema.events import EVENT_LATENT, EVENT_SENTENCE, EVENT_TOKEN, CausalReasoningEvent


def make_token_event(
    query: str,
    context: str,
    token: str,
    token_id: int | None,
    prob_before: float,
    prob_after: float,
    model_id: str,
    task_type: str = "generic",
    dataset_id: str | None = None,
    dataset_item_id: str | None = None,
    position: int | None = None,
    category: str | None = None,
    search_method: str = "token_pts",
    metadata: dict[str, Any] | None = None,
    **fields: Any,
) -> CausalReasoningEvent:
    return _build(
        locals(),
        event_type=EVENT_TOKEN,
        label=token,
        intervention_type="append_token",
        tags=["token_pts", _sign(prob_before, prob_after)],
        metadata={"pivot_context": context, "pivot_token": token},
    )


def make_sentence_event(
    query: str,
    context: str,
    sentence: str,
    sentence_id: int,
    prob_before: float,
    prob_after: float,
    model_id: str,
    task_type: str = "generic",
    dataset_id: str | None = None,
    dataset_item_id: str | None = None,
    category: str | None = None,
    search_method: str = "sentence_pts",
    metadata: dict[str, Any] | None = None,
    **fields: Any,
) -> CausalReasoningEvent:
    return _build(
        locals(),
        event_type=EVENT_SENTENCE,
        label=sentence,
        position=sentence_id,
        intervention_type="replace_sentence",
        tags=["sentence_pts", "thought_anchor", _sign(prob_before, prob_after)],
        metadata={"sentence": sentence, "sentence_id": sentence_id, "prefix_context": context},
    )


def make_latent_event(
    query: str,
    context: str,
    metatoken: str,
    token_id: int | None,
    score: float,
    layer: int,
    model_id: str,
    position: int | None = None,
    layer_name: str | None = None,
    task_type: str = "generic",
    dataset_id: str | None = None,
    dataset_item_id: str | None = None,
    category: str | None = None,
    readout_method: str = "jlens",
    search_method: str = "latent_pts_enrichment",
    source_event_id: str | None = None,
    metadata: dict[str, Any] | None = None,
    **fields: Any,
) -> CausalReasoningEvent:
    return _build(
        locals(),
        event_type=EVENT_LATENT,
        label=metatoken,
        tags=["latent_pts", "metatoken", readout_method],
        metadata={"readout_method": readout_method}
        | ({"source_event_id": source_event_id} if source_event_id else {}),
    )


def PivotalToken(**legacy_fields: Any) -> CausalReasoningEvent:
    return from_legacy_pivotal_token(legacy_fields)


def ThoughtAnchor(**legacy_fields: Any) -> CausalReasoningEvent:
    return from_legacy_thought_anchor(legacy_fields)


def _sign(before: float | None, after: float | None) -> str:
    return "positive" if before is not None and after is not None and after > before else "negative"


def _build(arguments: dict[str, Any], **own: Any) -> CausalReasoningEvent:
    """Take the arguments that name fields, then the kind's own, then the caller's extras."""
    named = {k: v for k, v in arguments.items() if k in CausalReasoningEvent.model_fields}
    own["metadata"] |= arguments["metadata"] or {}
    return from_any_record(named | own | arguments["fields"])
