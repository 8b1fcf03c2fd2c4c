"""The sequential test of one candidate, on rollouts drawn after it was named.

It pairs a rollout that has the candidate's text with one that wrote something else there, and bets
on the difference of their outcomes. If the text moves V the named way by no more than half the
threshold, no bet gains on average, so the mean wealth of a few fixed bets is an e-value whenever
the test stops. It assumes nothing about the shape of the curve.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pts.runners.search.curve import CLEAR

NULL = 0.5
"""The share of the threshold that a confirmed step is shown to exceed."""
FALSE_DISCOVERY_RATE = 0.05

_STAKES = np.array([0.3, 0.5, 0.7, 0.85])  # shares of the most that a bet can afford
_FUTILE_Z = 2.5


@dataclass(kw_only=True, eq=False)
class Confirmation:
    sign: int
    scale: float
    """What turns the pairs' mean difference into the move: 1 − π, for a move of V."""
    threshold: float
    share: float
    """Its part of the error rate of each trace that holds it."""
    is_span: bool = False
    """Whether it is of more than one step."""
    pairs: int = 0
    successes_with: int = 0
    successes_without: int = 0
    is_confirmed: bool = False
    _log_wealth: np.ndarray = field(default_factory=lambda: np.zeros(len(_STAKES)))

    def add(self, with_text: Sequence[bool], without: Sequence[bool]) -> None:
        """Bet on one round. Outcomes left unpaired are dropped, as the search has seen them."""
        count = min(len(with_text), len(without))
        ours, others = np.array(with_text[:count], int), np.array(without[:count], int)
        null = NULL * self.threshold / self.scale
        gains = (self.sign * (ours - others) - null) / (1 + null)
        self._log_wealth += np.log1p(_STAKES[:, None] * gains).sum(axis=1)
        self.pairs += count
        self.successes_with += int(ours.sum())
        self.successes_without += int(others.sum())

    @property
    def e_value(self) -> float:
        return float(np.exp(np.minimum(self._log_wealth, 700)).mean())

    @property
    def delta(self) -> float | None:
        difference = self.successes_with - self.successes_without
        return self.scale * difference / self.pairs if self.pairs else None

    def passes(self, discoveries: int) -> bool:
        """Apply e-LOND (Xu and Ramdas, 2024), given how many the trace has confirmed so far.

        While a trace's shares sum to at most 1, the expected part of its discoveries that are
        false is at most the rate, however its tests depend on each other.
        """
        return self.e_value * FALSE_DISCOVERY_RATE * self.share * (discoveries + 1) >= 1

    @property
    def is_open(self) -> bool:
        """False once it is confirmed, or its own rollouts show that the move is not a clear one."""
        if self.is_confirmed or self.delta is None:
            return not self.is_confirmed
        rates = [(k + 1) / (self.pairs + 2) for k in (self.successes_with, self.successes_without)]
        error = self.scale * math.sqrt(sum(p * (1 - p) for p in rates) / self.pairs)
        move = self.sign * self.delta
        return move >= self.threshold or move + _FUTILE_Z * error >= CLEAR * self.threshold


def next_share(tests: int) -> float:
    """Return the share of a trace's error rate for a test, after `tests` others. They sum to 1."""
    return 2 / ((tests + 2) * (tests + 3))
