"""What a sweep asks of a looped model. Nothing here needs torch."""

from collections.abc import Iterator, Sequence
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


class LoopedModel(Protocol):
    """A model that answers again after each loop. It never sees a target."""

    revision: str
    """Changes whenever the model's outputs would, as it is part of a run's id."""

    def loops(self, prompts: Sequence[str], answers: Sequence[str]) -> Iterator[LoopOutput]:
        """Yield after each loop, for as long as asked. Work that is not asked for is not done."""
        ...
