"""How many tokens a run has sampled, and how many it is likely to need yet."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from pts.runners.observer import Observer, Relay

_LEAST_GROWTH = 1.2
"""A unit that has passed its guess is taken to need this times what it has spent."""
_TRUST_IN_GUESSES = 2
"""The guesses are corrected by the units that have ended, as if so many more had proved right."""


class OutOfTokensError(Exception):
    pass


class Meter(Relay):
    """Abandons what is being sampled once `left` is used up."""

    left = float("inf")

    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._count = observer.count_tokens

    def count_tokens(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise OutOfTokensError
        self._count(count)


@dataclass
class Forecast:
    units: int = 0
    spent: Counter[int] = field(default_factory=Counter)
    """Tokens, by unit."""
    guesses: dict[int, float] = field(default_factory=dict)
    """Of each unit whose pilot has ended."""
    ended: set[int] = field(default_factory=set)

    @property
    def tokens_left(self) -> float | None:
        """None until some unit has made a guess."""
        if not self.guesses:
            return None
        checked, prior = (
            self.ended & self.guesses.keys(),
            _TRUST_IN_GUESSES * fmean(self.guesses.values()),
        )
        ratio = (prior + sum(self.spent[n] for n in checked)) / max(
            1, prior + sum(self.guesses[n] for n in checked)
        )
        totals = {n: float(self.spent[n]) for n in self.ended}
        for n in self.guesses.keys() - self.ended:
            totals[n] = max(ratio * self.guesses[n], _LEAST_GROWTH * self.spent[n])
        return max(0, fmean(totals.values()) * self.units - self.spent.total())
