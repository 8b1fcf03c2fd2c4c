"""How high a lens usually reads each token at each layer, and how far a readout is above that."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_LEAST_SPREAD = 0.02
"""Without it, the faintest readout of a token that is never seen would be the most surprising."""


@dataclass
class Usual:
    """Sums of some states' scores and of their squares, for each layer and token, or for some."""

    count: int = 0
    sums: Tensor | float = 0.0
    squares: Tensor | float = 0.0

    @classmethod
    def of(cls, scores: Tensor) -> Self:
        """`scores` are [layers, states, vocabulary]. They are overwritten, which saves a copy."""
        sums = scores.sum(dim=1).double()
        # The least probabilities would have subnormal squares, which are slow.
        return cls(scores.shape[1], sums, scores.add_(1e-9).square_().sum(dim=1).double())

    def __add__(self, other: "Usual") -> "Usual":
        return Usual(self.count + other.count, self.sums + other.sums, self.squares + other.squares)

    def __sub__(self, other: "Usual") -> "Usual":
        return self + Usual(-other.count, -other.sums, -other.squares)

    def at(self, layers: Tensor, token_ids: Tensor) -> "Usual":
        if isinstance(self.sums, float) or isinstance(self.squares, float):
            return self
        return Usual(self.count, self.sums[layers, token_ids], self.squares[layers, token_ids])

    def surprise(self, scores: Tensor) -> Tensor:
        """Return how many standard deviations each is above its mean."""
        mean = self.sums / self.count
        variance = torch.as_tensor(self.squares / self.count - mean**2).clamp_min(0)
        return (scores - mean) / (variance + _LEAST_SPREAD**2).sqrt()
