"""What a sweep asks of a looped model. Nothing here needs torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class LoopOutput:
    """What one loop gives for a batch, as tensors or arrays."""

    logits: Any
    """[prompts, answers]: raw logits of the allowed answers."""
    state: Any = None
    """[prompts, width]: the looped state at the answer position."""
    previous_state: Any = None
    """The same before this loop. After loop 1 it may be left out."""
    stop_logit: Any = None
    """[prompts]: a stop head's output."""
    direct_logits: Any = None
    """[prompts, answers]: those of a head that reads the looped state, and skips the coda."""
    layer_logits: Mapping[int, Any] | None = None
    """[prompts, answers] by layer: a lens on each block that ran in this loop."""
    layer_tokens: Mapping[int, Sequence[str]] | None = None
    """By layer, what that lens ranks first in the whole vocabulary for each prompt."""


class LoopedModel(Protocol):
    """A model that answers again after each loop. It never sees a target."""

    revision: str
    """Changes whenever the model's outputs would, as it is part of a run's id."""

    def loops(self, prompts: Sequence[str], answers: Sequence[str]) -> Iterator[LoopOutput]:
        """Yield after each loop, for as long as asked. Work that is not asked for is not done."""
        ...
