"""One call of `EventStorage.filter`, as a test on events and as SQL."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pts.schema.events import EMITTED, EVENT_FORK, EVENT_LATENT, CausalReasoningEvent
from pts.schema.rows import escape_surrogates
from pts.schema.scales import reaches


@dataclass(frozen=True, kw_only=True)
class EventFilter:
    equal: dict[str, Any] = field(default_factory=dict)
    """Stored columns and the values that they must have."""
    layer_range: tuple[int, int] | None = None
    min_prob_delta: float | None = None
    min_answer_delta: float | None = None
    min_readout_score: float | None = None
    predicate: Callable[[CausalReasoningEvent], Any] | None = None
    """Only Python can apply this."""

    def accepts(self, event: CausalReasoningEvent) -> bool:
        if any(getattr(event, name) != value for name, value in self.equal.items()):
            return False
        if self.layer_range is not None:
            low, high = self.layer_range
            if event.layer is None or not low <= event.layer <= high:
                return False
        least = self.min_prob_delta if event.event_type in EMITTED else None
        if least is not None and not reaches(event.effect_size, least):
            return False
        least = self.min_answer_delta if event.event_type == EVENT_FORK else None
        if least is not None and not reaches(event.fork_size, least):
            return False
        judged = self.min_readout_score if event.event_type == EVENT_LATENT else None
        if judged is not None and not reaches(event.score, judged):
            return False
        return self.predicate is None or bool(self.predicate(event))

    def conditions(self) -> list[tuple[str, list[Any]]]:
        """Return SQL conditions with their parameters, for all but the predicate."""
        found = [(f"{name} = ?", [escape_surrogates(value)]) for name, value in self.equal.items()]
        if self.layer_range is not None:
            found.append(("layer between ? and ?", list(self.layer_range)))
        if self.min_prob_delta is not None or self.min_readout_score is not None:
            own = "granularity, effect_size, coalesce(readout_score, readout_cosine)"
            found.append((f"_passes({own}, ?, ?)", [self.min_prob_delta, self.min_readout_score]))
        if self.min_answer_delta is not None:
            large = "select event_id from _as_forked('source') where reaches(fork_size, ?)"
            found.append(
                (f"granularity <> 'fork' or event_id in ({large})", [self.min_answer_delta])
            )
        return found
