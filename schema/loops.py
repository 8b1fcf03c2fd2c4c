"""Builds the events of a looped model's run, for runners and importers alike."""

from typing import Any

from pts.schema.events import LoopEvent, ReadoutEvent, TransitionEvent
from pts.schema.ids import event_id

_SHARED = frozenset(LoopEvent.model_fields) - {"event_id", "event_type", "metadata"}


def readout(run_id: str, **fields: Any) -> ReadoutEvent:
    place = (fields.get("condition"), fields["example_id"], fields["loop_index"])
    values = {
        "label": fields["prediction"],
        "position": fields["loop_index"],
        "query": None,
    } | fields
    return ReadoutEvent(event_id=event_id("readout", run_id, *place), **values)


def transition(first: ReadoutEvent, second: ReadoutEvent) -> TransitionEvent:
    return TransitionEvent(
        event_id=event_id("transition", first.event_id),
        next_prediction=second.prediction,
        next_final_correct=second.final_correct,
        next_final_margin=second.final_margin,
        **{name: getattr(first, name) for name in _SHARED & first.model_fields_set},
    )
