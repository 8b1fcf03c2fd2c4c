"""The public names of `pts`. Everything that is not listed here may change."""

from pts.collection.event_storage import EventStorage
from pts.compat.exporters import EventExporter, TokenExporter
from pts.compat.factories import (
    PivotalToken,
    ThoughtAnchor,
    make_latent_event,
    make_sentence_event,
    make_token_event,
)
from pts.compat.linking import EventLink, EventLinker, link_events
from pts.compat.oracles import (
    CodeOracle,
    DummyOracle,
    MathOracle,
    OptiBenchOracle,
    Oracle,
    QAOracle,
    create_oracle_from_dataset,
    load_dataset,
)
from pts.compat.searchers import (
    BasePTSSearcher,
    LatentPTSSearcher,
    PivotalTokenSearcher,
    SentencePTSSearcher,
    ThoughtAnchorSearcher,
    TokenPTSSearcher,
)
from pts.compat.storages import ThoughtAnchorStorage, TokenStorage
from pts.errors import PtsError
from pts.exports.shapes import to_legacy_pivotal_token, to_legacy_thought_anchor
from pts.exports.trl import trl_trainer
from pts.ingest.legacy import from_any_record, from_legacy_pivotal_token, from_legacy_thought_anchor
from pts.runners.looped.protocol import LoopedModel, LoopOutput
from pts.running import Run, run
from pts.schema.categories import CATEGORIES, EventClassifier, classify_event_label, get_classifier
from pts.schema.events import (
    EVENT_LATENT,
    EVENT_SENTENCE,
    EVENT_TOKEN,
    SCHEMA_VERSION,
    AnswerForkEvent,
    CausalReasoningEvent,
    DecisiveSpanEvent,
    LatentMetatokenEvent,
    PivotalTokenEvent,
    ReadoutEvent,
    ThoughtAnchorEvent,
    TransitionEvent,
)
from pts.store.catalog import connect
from pts.viewing import Finding, Trace

__all__ = [
    "CATEGORIES",
    "EVENT_LATENT",
    "EVENT_SENTENCE",
    "EVENT_TOKEN",
    "SCHEMA_VERSION",
    "AnswerForkEvent",
    "BasePTSSearcher",
    "CausalReasoningEvent",
    "CodeOracle",
    "DecisiveSpanEvent",
    "DummyOracle",
    "EventClassifier",
    "EventExporter",
    "EventLink",
    "EventLinker",
    "EventStorage",
    "Finding",
    "LatentMetatokenEvent",
    "LatentPTSSearcher",
    "LoopOutput",
    "LoopedModel",
    "MathOracle",
    "OptiBenchOracle",
    "Oracle",
    "PivotalToken",
    "PivotalTokenEvent",
    "PivotalTokenSearcher",
    "PtsError",
    "QAOracle",
    "ReadoutEvent",
    "Run",
    "SentencePTSSearcher",
    "ThoughtAnchor",
    "ThoughtAnchorEvent",
    "ThoughtAnchorSearcher",
    "ThoughtAnchorStorage",
    "TokenExporter",
    "TokenPTSSearcher",
    "TokenStorage",
    "Trace",
    "TransitionEvent",
    "classify_event_label",
    "connect",
    "create_oracle_from_dataset",
    "from_any_record",
    "from_legacy_pivotal_token",
    "from_legacy_thought_anchor",
    "get_classifier",
    "link_events",
    "load_dataset",
    "make_latent_event",
    "make_sentence_event",
    "make_token_event",
    "run",
    "to_legacy_pivotal_token",
    "to_legacy_thought_anchor",
    "trl_trainer",
]
