"""Choosing, confirming and sizing a preference pair, each on rollouts of its own.

However many candidates were looked at, one is tested, by Fisher's exact test. So a finding that no
other text differs from gets a pair at most 5% of the time. Nothing here needs torch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pts.errors import PtsError
from pts.runners.backend import TokenIds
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
    context_ids: TokenIds | None = None
    """With the next two, the tokens that the test sampled on from."""
    pivot_ids: TokenIds | None = None
    partner_ids: TokenIds | None = None


def helps(event: CausalReasoningEvent) -> bool:
    """No contradicted finding is paired, so this is also the direction that was confirmed."""
    return (event.prob_delta or 0) > 0


def hint_of(event: CausalReasoningEvent) -> str | None:
    """Return the partner that a pivot's file suggests."""
    label = event.metadata.get("rejected_token" if helps(event) else "chosen_token")
    return label if isinstance(label, str) and label != event.label else None


@dataclass(frozen=True, kw_only=True)
class Pairing:
    measure: Callable[[Sequence[TokenIds], Stage], Steps[list[Estimate]]]
    """Samples a batch after each text. No two stages share a rollout."""
    pivot: TokenIds
    pivot_helps: bool
    min_gap: float
    noun: str = "token"

    def plain_partner(self, seen: Mapping[TokenIds, Estimate]) -> TokenIds | None:
        """Return the commonest text that earlier rollouts plainly show to go the other way."""
        own = seen.get(self.pivot)
        for ids in sorted(seen, key=lambda ids: (-seen[ids].samples, ids)):
            if own and self._passes(self._gap(own, seen[ids]), _PLAIN_LEAD):
                return ids
        return None

    def choose(self, candidates: Sequence[TokenIds]) -> Steps[TokenIds]:
        """Return the first candidate that plainly goes the other way, or else the furthest."""
        (own,), gaps = (yield from self.measure([self.pivot], "choose")), {}
        opposite = Estimate(0 if self.pivot_helps else own.samples, own.samples)
        if not self._passes(self._gap(own + own, opposite + opposite), _LOOKS["confirm further"]):
            raise NoPartnerError(f"no {self.noun} could be told from it with these --num-samples")
        for ids in candidates:
            gap = self._gap(own, *(yield from self.measure([ids], "choose")))
            if self._passes(gap, _PLAIN_LEAD):
                return ids
            gaps[ids] = gap.delta
        if not reaches(max(gaps.values()), self.min_gap):
            raise NoPartnerError(f"no other {self.noun} measured the other way")
        return max(gaps, key=gaps.__getitem__)

    def confirmed_rates(self, partner: TokenIds) -> Steps[tuple[float, float]]:
        """Test the pair, and then return the partner's rate and the pivot's from another batch."""
        if not (yield from self._is_confirmed(partner)):
            raise NoPartnerError("fresh rollouts did not confirm its partner")
        own, other = yield from self.measure([self.pivot, partner], "size")
        if self._gap(own, other).delta <= 0:
            raise NoPartnerError("its pair's estimate contradicts the confirmed direction")
        return other.rate, own.rate

    def _is_confirmed(self, partner: TokenIds) -> Steps[bool]:
        own = other = Estimate(0, 0)
        for stage, level in _LOOKS.items():
            more = yield from self.measure([self.pivot, partner], stage)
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
