"""The other token of a preference pair: one that the model could have written in a pivot's place.

Both tokens have a measured success rate, and the 95% interval of their difference excludes zero.
Rollouts from the run serve where they show that; otherwise both tokens get fresh rollouts.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pts.runners.grading.types import UndecidableError
from pts.runners.models.loading import LanguageModel
from pts.runners.models.text import decode_after, encode_exactly
from pts.runners.origins import Place, UnverifiableError, token_id_of
from pts.runners.sampling.distribution import next_tokens
from pts.runners.sampling.types import TokenIds
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.pairs import NoPartnerError, Partner, helps
from pts.runners.search.scenes import Scenes
from pts.schema.events import CausalReasoningEvent
from pts.schema.scales import reaches
from pts.store.runs import run_rows

_FEWEST_STORED = 10


@dataclass(frozen=True, kw_only=True)
class PartnerSearch:
    scenes: Scenes
    min_gap: float
    num_candidates: int

    def find(self, event: CausalReasoningEvent, *, hint: str | None = None) -> Partner:
        """Return a pivot's partner. `hint` is an unmeasured token that its file suggests."""
        place = self.scenes.origins.place(event)
        try:
            return (place and self._stored(event, place)) or self._sampled(event, hint)
        except (UnverifiableError, UndecidableError) as error:
            raise NoPartnerError(str(error)) from error

    def _stored(self, event: CausalReasoningEvent, place: Place) -> Partner | None:
        # A rollout that passes through the context is a fair sample for whichever token it took.
        length = len(place.context_ids)
        outcomes: dict[int, list[bool]] = defaultdict(list)
        for start, ids, success in self._rollouts(place.run["run_id"], place.question_index):
            if start <= length + 1 <= len(ids) and ids[:length] == place.context_ids:
                outcomes[ids[length]].append(success)
        # Both sides pool every such rollout, not only those on which the search chose the pivot.
        estimates = {
            t: Estimate(sum(o), len(o)) for t, o in outcomes.items() if len(o) >= _FEWEST_STORED
        }
        own = estimates.pop(event.token_id or 0, None)
        for token_id, other in sorted(
            estimates.items(), key=lambda item: (-item[1].samples, item[0])
        ):
            if own is not None and self._separates(event, own, other):
                label = _reads_as(self.scenes.origins.model(event), place.context_ids, token_id)
                if label not in (None, event.label):
                    return Partner(str(label), token_id, other.rate, own.rate)
        return None

    def _sampled(self, event: CausalReasoningEvent, hint: str | None) -> Partner:
        scene = self.scenes.of(event)
        engine, model, context = scene.engine, scene.engine.model, scene.context
        own_id = token_id_of(model, event.label, event.token_id, context)
        hinted = encode_exactly(model.tokenizer, hint or "") or ()
        possible = [
            *hinted[: len(hinted) == 1],
            *next_tokens(model, context, engine.settings.sampling),
        ]
        labels = {token_id: _reads_as(model, context, token_id) for token_id in possible}
        others = [t for t in labels if t != own_id and labels[t] not in (None, event.label)]
        if not others:
            raise NoPartnerError("the sampler has no other token to draw there")

        def measure(token_id: int) -> Estimate:
            # Its own stream, apart from the rollouts on which the pivot was chosen.
            stream = f"partner of {event.event_id}"
            return Estimate.of(scene.draw((*context, token_id), stream=stream))

        own = measure(own_id)
        for token_id in others[: self.num_candidates]:
            if not self._separates(
                event, own, Estimate(0 if helps(event) else own.samples, own.samples)
            ):
                break  # not even a token that always goes the other way could be told from it
            if self._separates(event, own, other := measure(token_id)):
                return Partner(str(labels[token_id]), token_id, other.rate, own.rate)
        raise NoPartnerError("no other token measured clearly the other way")

    def _separates(self, event: CausalReasoningEvent, own: Estimate, other: Estimate) -> bool:
        gap = Effect(0, 1, other, own) if helps(event) else Effect(0, 1, own, other)
        return reaches(gap.delta, self.min_gap) and gap.interval()[0] > 0

    @cached_property
    def _rollouts(self) -> Callable[[str, int], Sequence[tuple[int, TokenIds, bool]]]:
        """Returns a question's rollouts as (prefix length, all ids, success)."""

        @lru_cache(maxsize=1)
        def read(run_id: str, index: int) -> Sequence[tuple[int, TokenIds, bool]]:
            assert self.scenes.origins.warehouse is not None
            columns = "prefix_token_ids as prefix, token_ids, success"
            rows = run_rows(
                self.scenes.origins.warehouse, run_id, "rollouts", columns, question=index
            )
            return [
                (len(row["prefix"]), (*row["prefix"], *row["token_ids"]), row["success"])
                for row in rows
            ]

        return read


def _reads_as(model: LanguageModel, context: TokenIds, token_id: int) -> str | None:
    """Return a token's text after `context`, or None if it is only part of a character."""
    text = decode_after(model.tokenizer, context, [token_id])
    return text if text and "\ufffd" not in text else None
