"""The small modules around LoopFormer's looped blocks. Their attributes name the saved tensors."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pts.runners.looped.settings import ControllerKind

SUFFIX_TOKENS = 8
_EPSILON = 1e-6


class Cue(NamedTuple):
    """What a controller may know of the whole prompt, its step count included."""

    prelude: Tensor | None
    """[prompts, width]: the answer's state before any loop, for a controller that reads it."""
    suffix: Tensor
    """[prompts, 8, width]: the embeddings of the last tokens."""
    digits: Tensor
    """[prompts, digits, width]: those of the step count."""


class Bridge(nn.Module):
    """Brings a loop's result back to the size of the first loop's input, and projects it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.projection = nn.Linear(width, width, bias=False)

    def forward(self, state: Tensor, first: Tensor) -> Tensor:
        bridged: Tensor = self.projection(self.gain * state.float() * _rms(first) / _rms(state))
        return bridged


def _rms(state: Tensor) -> Tensor:
    return (state.float().square().mean(dim=-1, keepdim=True) + _EPSILON).sqrt()


class Controller(nn.Module):
    """Says after each loop whether to stop. It is never told the loop's index."""

    def begin(self, cue: Cue) -> Tensor:
        """Return the first memory."""
        raise NotImplementedError

    def forward(self, memory: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next memory, and the [prompts, 1] stop logits."""
        raise NotImplementedError


class StopMlp(Controller):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, size), nn.GELU(), nn.Linear(size, 1)
        )

    def begin(self, cue: Cue) -> Tensor:
        return torch.empty(0)

    def forward(self, memory: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return memory, self.network(state)


class GruController(Controller):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.context, self.observation = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size), nn.Tanh()) for _ in range(2)
        )
        self.cell, self.readout = nn.GRUCell(size, size), nn.Linear(size, 1)

    def begin(self, cue: Cue) -> Tensor:
        memory: Tensor = self.context(cue.prelude)
        return memory

    def forward(self, memory: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.cell(self.observation(state), memory)
        return memory, self.readout(memory)


class Countdown(Controller):
    """One number of memory, which each loop changes in the same way whatever the state."""

    def __init__(self, context: nn.Module) -> None:
        super().__init__()
        self.context, self.cell, self.readout = context, nn.Linear(1, 1), nn.Linear(1, 1)

    def forward(self, memory: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.cell(memory)
        return memory, self.readout(memory)


class AffineSuffix(Countdown):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(SUFFIX_TOKENS * width, 1))

    def begin(self, cue: Cue) -> Tensor:
        memory: Tensor = self.context(cue.suffix.flatten(1))
        return memory


class _Number(nn.Module):
    def __init__(self, width: int, *, bias: bool) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(10.0))
        self.token_value = nn.Linear(width, 1, bias=bias)

    def forward(self, digits: Tensor) -> Tensor:
        memory = digits.new_zeros(len(digits), 1)
        for value in self.token_value(digits).unbind(dim=1):
            memory = self.gain * memory + value
        return memory


class SharedNumber(Countdown):
    def __init__(self, width: int, *, bias: bool) -> None:
        super().__init__(_Number(width, bias=bias))
        self.double()

    def begin(self, cue: Cue) -> Tensor:
        memory: Tensor = self.context(cue.digits.to(self.cell.weight))
        return memory


def new_controller(
    kind: ControllerKind, width: int, size: int, saved: Mapping[str, Tensor]
) -> Controller:
    """`saved` are the tensors that it will be given, if any."""
    if kind == "shared_number":
        return SharedNumber(width, bias="context.token_value.bias" in saved)
    return GruController(width, size) if kind == "gru" else AffineSuffix(width)
