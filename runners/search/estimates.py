"""Success rates, and the interval for a difference between two of them."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from statistics import NormalDist

from pts.runners.rollouts import Draw
from pts.schema.scales import reaches

_Z = NormalDist().inv_cdf(0.975)
_FLOAT32_SLACK = 1e-6


@dataclass(frozen=True)
class Estimate:
    successes: int
    samples: int
    forced: int = 0

    @classmethod
    def of(cls, rollouts: Iterable[Draw], answer: str | None = None) -> "Estimate":
        """With `answer`, a success is a rollout that gives it."""
        own = list(rollouts)
        return cls(sum(r.has(answer) for r in own), len(own), sum(r.is_forced for r in own))

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def forcing(self) -> "Estimate":
        """The rate at which its rollouts were forced."""
        return Estimate(self.forced, self.samples)

    @property
    def rate(self) -> float:
        return self.successes / self.samples

    def wilson_interval(self) -> tuple[float, float]:
        n, p = self.samples, self.rate
        centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
        return centre - half, centre + half


@dataclass(frozen=True)
class Effect:
    """What generated tokens `start` up to `end` of a trace did to P(success)."""

    start: int
    end: int
    before: Estimate
    after: Estimate

    @property
    def delta(self) -> float:
        # One division, so that 30/50 - 20/50 is exactly the float 0.2.
        before, after = self.before, self.after
        difference = after.successes * before.samples - before.successes * after.samples
        return difference / (before.samples * after.samples)

    @property
    def rests_on_forcing(self) -> bool:
        """Whether the sides' forced shares differ beyond doubt, and by half as much as the effect.

        However forcing changes accuracy, it moves the effect by no more than that difference.
        """
        shares = Effect(self.start, self.end, self.before.forcing, self.after.forcing)
        low, high = shares.interval()
        return (low > 0 or high < 0) and 2 * abs(shares.delta) >= abs(self.delta)

    def reaches(self, threshold: float) -> bool:
        return reaches(abs(self.delta), threshold)

    def interval(self) -> tuple[float, float]:
        """Return Newcombe's 95% hybrid score interval, which holds up at rates of 0 and 1."""
        before, after = self.before.rate, self.after.rate
        before_low, before_high = self.before.wilson_interval()
        after_low, after_high = self.after.wilson_interval()
        low = self.delta - math.hypot(after - after_low, before_high - before)
        high = self.delta + math.hypot(after_high - after, before - before_low)
        return max(-1.0, low), min(1.0, high)

    def p_value(self) -> float:
        """Return Fisher's exact one-sided p-value, against no rise."""
        before, after = self.before, self.after
        successes = before.successes + after.successes
        total = _log_choose(before.samples + after.samples, successes)
        return sum(
            math.exp(
                _log_choose(after.samples, k) + _log_choose(before.samples, successes - k) - total
            )
            for k in range(after.successes, min(after.samples, successes) + 1)
        )


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def can_move(probability: float, threshold: float) -> bool:
    """Say whether text that is sampled with this probability can move P(success) by `threshold`.

    P(success) before it is the mean over what may come next, so it moves by at most 1 − π.
    """
    return probability < 1 and 1 - probability >= threshold - _FLOAT32_SLACK
