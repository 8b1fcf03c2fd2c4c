"""Choosing, confirming and sizing a preference pair, each on rollouts of its own.

However many candidates were looked at, one is tested, by Fisher's exact test. So a pivot that no
token differs from gets a pair at most 5% of the time. Nothing here needs torch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pts.errors import PtsError
from pts.runners.scheduling import Steps
from pts.runners.search.estimates import Effect, Estimate
from pts.schema.events import CausalReasoningEvent
from pts.schema.scales import reaches
from pts.schema.values import Probability

Stage = Literal["choose", "confirm", "confirm further", "size"]

_LOOKS: dict[Stage, float] = {"confirm": 0.01, "confirm further": 0.04}
"""The p-value that confirms after one batch, and after two. Their sum bounds the error rate."""
_PLAIN_LEAD = 0.005
"""A candidate with this p-value ends the choosing. A weaker lead is too often luck."""


class NoPartnerError(PtsError):
    """This pivot has no pair. Its message is counted in the export's summary."""


@dataclass(frozen=True)
class Partner:
    label: str
    token_id: int | None
    prob: Probability
    pivot_prob: Probability
    """The pivot's own success rate, under the same sampler and grader as `prob`."""
    confirmed_with: dict[str, str | None] | None = None
    """The model and grader of the test that confirmed the pair. None if it had no such test."""


def helps(event: CausalReasoningEvent) -> bool:
    """No contradicted finding is paired, so this is also the direction that was confirmed."""
    return (event.prob_delta or 0) > 0


def hint_of(event: CausalReasoningEvent) -> str | None:
    """Return the partner that a pivot's file suggests."""
    label = event.metadata.get("rejected_token" if helps(event) else "chosen_token")
    return label if isinstance(label, str) and label != event.label else None


@dataclass(frozen=True, kw_only=True)
class Pairing:
    measure: Callable[[Sequence[int], Stage], Steps[list[Estimate]]]
    """Samples a batch after each token. No two stages share a rollout."""
    pivot_id: int
    pivot_helps: bool
    min_gap: float

    def plain_partner(self, seen: Mapping[int, Estimate]) -> int | None:
        """Return the commonest token that earlier rollouts plainly show to go the other way."""
        own = seen.get(self.pivot_id)
        for token_id in sorted(seen, key=lambda token_id: (-seen[token_id].samples, token_id)):
            if own and self._passes(self._gap(own, seen[token_id]), _PLAIN_LEAD):
                return token_id
        return None

    def choose(self, candidates: Sequence[int]) -> Steps[int]:
        """Return the first candidate that plainly goes the other way, or else the furthest."""
        (own,), gaps = (yield from self.measure([self.pivot_id], "choose")), {}
        opposite = Estimate(0 if self.pivot_helps else own.samples, own.samples)
        if not self._passes(self._gap(own + own, opposite + opposite), _LOOKS["confirm further"]):
            raise NoPartnerError("no token could be told from it with these --num-samples")
        for token_id in candidates:
            gap = self._gap(own, *(yield from self.measure([token_id], "choose")))
            if self._passes(gap, _PLAIN_LEAD):
                return token_id
            gaps[token_id] = gap.delta
        if not reaches(max(gaps.values()), self.min_gap):
            raise NoPartnerError("no other token measured the other way")
        return max(gaps, key=gaps.__getitem__)

    def confirmed_rates(self, partner_id: int) -> Steps[tuple[float, float]]:
        """Test the pair, and then return the partner's rate and the pivot's from another batch."""
        if not (yield from self._is_confirmed(partner_id)):
            raise NoPartnerError("fresh rollouts did not confirm its partner")
        own, other = yield from self.measure([self.pivot_id, partner_id], "size")
        if self._gap(own, other).delta <= 0:
            raise NoPartnerError("its pair's estimate contradicts the confirmed direction")
        return other.rate, own.rate

    def _is_confirmed(self, partner_id: int) -> Steps[bool]:
        own = other = Estimate(0, 0)
        for stage, level in _LOOKS.items():
            more = yield from self.measure([self.pivot_id, partner_id], stage)
            own, other = own + more[0], other + more[1]
            gap = self._gap(own, other)
            if self._passes(gap, level) and gap.rests_on_forcing:
                raise NoPartnerError("its pair rests on answers that were cut off and forced")
            if self._passes(gap, level):
                return True
            if gap.delta <= 0:
                break
        return False

    def _gap(self, own: Estimate, other: Estimate) -> Effect:
        return Effect(0, 1, other, own) if self.pivot_helps else Effect(0, 1, own, other)

    def _passes(self, gap: Effect, level: float) -> bool:
        return reaches(gap.delta, self.min_gap) and gap.p_value() <= level
