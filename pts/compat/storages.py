"""The two older storages: `EventStorage` with a few more method names."""

from collections.abc import Iterable
from typing import Any

from pts.collection.event_storage import EventStorage
from pts.ingest.legacy import LEGACY_CATEGORIES
from pts.schema.events import EVENT_SENTENCE, EVENT_TOKEN, CausalReasoningEvent


class TokenStorage(EventStorage):
    def add_token(self, token: Any) -> CausalReasoningEvent | None:
        return self.add_event(token)

    def add_tokens(self, tokens: Iterable[Any]) -> None:
        self.add_events(tokens)

    @property
    def tokens(self) -> list[dict[str, Any]]:
        return [event.to_dict() for event in self.filter(event_type=EVENT_TOKEN)]


class ThoughtAnchorStorage(EventStorage):
    def add_thought_anchor(self, anchor: Any) -> CausalReasoningEvent | None:
        return self.add_event(anchor)

    def get_anchors_by_category(self, category: str) -> list[dict[str, Any]]:
        category = LEGACY_CATEGORIES.get(category, category)
        return [e.to_dict() for e in self.filter(event_type=EVENT_SENTENCE, category=category)]

    def get_most_important_anchors(self, n: int = 10) -> list[dict[str, Any]]:
        return [e.to_dict() for e in self.filter(event_type=EVENT_SENTENCE).most_important(n)]

    def get_anchor_summary(self) -> dict[str, Any]:
        summary = self.filter(event_type=EVENT_SENTENCE).summary()
        return {
            "total_anchors": summary["total_events"],
            "positive_anchors": summary.get("positive_events", 0),
            "negative_anchors": summary.get("negative_events", 0),
            "category_distribution": summary.get("category_distribution", {}),
            "average_importance": summary.get("average_abs_prob_delta"),
            "max_importance": summary.get("max_abs_prob_delta"),
        }
