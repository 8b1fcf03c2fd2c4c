"""The public names of `pts`. Everything that is not listed here may change."""

from pts.errors import PtsError
from pts.schema.categories import CATEGORIES, EventClassifier, classify_event_label, get_classifier
from pts.schema.events import (
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_TOKEN,
    SCHEMA_VERSION,
    CausalReasoningEvent,
    LatentMetatokenEvent,
    PivotalTokenEvent,
    ReadoutEvent,
    ThoughtAnchorEvent,
    TransitionEvent,
)
from pts.storage.event_storage import EventStorage
from pts.store.catalog import connect

__all__ = [
    "CATEGORIES",
    "EVENT_LATENT",
    "EVENT_SENTENCE",
    "EVENT_TOKEN",
    "SCHEMA_VERSION",
    "CausalReasoningEvent",
    "EventClassifier",
    "EventStorage",
    "LatentMetatokenEvent",
    "PivotalTokenEvent",
    "PtsError",
    "ReadoutEvent",
    "ThoughtAnchorEvent",
    "TransitionEvent",
    "classify_event_label",
    "connect",
    "get_classifier",
]
