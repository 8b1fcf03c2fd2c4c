"""The other token of a preference pair: one that the model could have written in a pivot's place.

The run's stored rollouts may suggest it. The pair is always confirmed and sized on fresh ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from pts.runners.grading.built_in import GRADER_VERSION
from pts.runners.grading.types import UndecidableError
from pts.runners.models.loading import LanguageModel
from pts.runners.models.text import decode_after, encode_exactly
from pts.runners.origins import Place, UnverifiableError, token_id_of
from pts.runners.sampling.distribution import next_tokens
from pts.runners.sampling.types import TokenIds
from pts.runners.search.estimates import Estimate
from pts.runners.search.pairs import NoPartnerError, Pairing, Partner, Stage, helps
from pts.runners.search.scenes import Scenes
from pts.schema.events import CausalReasoningEvent
from pts.store.runs import run_rows


@dataclass(frozen=True, kw_only=True)
class PartnerSearch:
    scenes: Scenes
    min_gap: float
    num_candidates: int

    def find(self, event: CausalReasoningEvent, *, hint: str | None = None) -> Partner:
        """Return a pivot's partner. `hint` is a token that its file suggests."""
        try:
            return self._found(event, hint)
        except (UnverifiableError, UndecidableError) as error:
            raise NoPartnerError(str(error)) from error

    def _found(self, event: CausalReasoningEvent, hint: str | None) -> Partner:
        scene, origins = self.scenes.of(event), self.scenes.origins
        model, context, place = scene.engine.model, scene.context, origins.place(event)
        own_id = token_id_of(model, event.label, event.token_id, context)

        def measure(token_id: int, stage: Stage) -> Estimate:
            # Streams of their own, apart from the rollouts on which the pivot was chosen too.
            stream = f"{stage} a partner of {event.event_id}"
            return Estimate.of(scene.draw((*context, token_id), stream=stream))

        def is_other(token_id: int) -> bool:
            return token_id != own_id and _reads_as(model, context, token_id) not in (
                None,
                event.label,
            )

        pairing = Pairing(
            measure=measure, pivot_id=own_id, pivot_helps=helps(event), min_gap=self.min_gap
        )
        is_own = origins.is_own(event, model)
        seen = self._stored(place) if place and is_own else {}
        partner_id = pairing.plain_partner({t: seen[t] for t in seen if t == own_id or is_other(t)})
        if partner_id is None:
            hinted = encode_exactly(model.tokenizer, hint or "") or ()
            likeliest = next_tokens(model, context, scene.engine.settings.sampling)
            possible = dict.fromkeys([*hinted[: len(hinted) == 1], *likeliest])
            if not (others := list(islice(filter(is_other, possible), self.num_candidates))):
                raise NoPartnerError("the sampler has no other token to draw there")
            partner_id = pairing.choose(others)
        label = str(_reads_as(model, context, partner_id))
        name = event.model_id if is_own and event.model_id not in (None, "unknown") else None
        # A grader of the user's own has a source hash, which is empty for a Python object.
        version = getattr(scene.grader, "source_hash", str(GRADER_VERSION)) or None
        used: dict[str, str | None] = {
            "model_id": name or model.model_id,
            "model_revision": model.revision,
        }
        used |= {"grader": scene.grader.name, "grader_version": version}
        return Partner(label, partner_id, *pairing.confirmed_rates(partner_id), used)

    def _stored(self, place: Place) -> dict[int, Estimate]:
        """Return the success rate after each token that the run's rollouts took at this place."""
        length = len(place.context_ids)
        outcomes: dict[int, list[bool]] = defaultdict(list)
        for start, ids, success in self._rollouts(place.run["run_id"], place.question_index):
            if start <= length + 1 <= len(ids) and ids[:length] == place.context_ids:
                outcomes[ids[length]].append(success)
        return {token_id: Estimate(sum(seen), len(seen)) for token_id, seen in outcomes.items()}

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
