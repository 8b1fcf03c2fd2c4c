"""`pts export --format dpo`: for each finding, a text that the model could have written instead.

The run's stored rollouts may suggest it. The pair is always confirmed and sized on fresh ones.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple, Self

from pts.errors import PtsError
from pts.runners.backend import Model, Prefix, Run, TokenIds
from pts.runners.grading.types import UndecidableError
from pts.runners.job import Description, Task
from pts.runners.job_settings import PairSettings
from pts.runners.models.text import decode_after, encode_after, encode_exactly
from pts.runners.observer import Observer
from pts.runners.places import Placed, UnverifiableError, token_id_of
from pts.runners.resampling import Judged, ResamplingJob, Sites
from pts.runners.rollouts import Rollouts
from pts.runners.scheduling import Records, Steps
from pts.runners.search.estimates import Estimate
from pts.runners.search.pairs import NoPartnerError, Pairing, Partner, Stage, helps, hint_of
from pts.runners.search.sentences import first_step_length
from pts.schema.events import EVENT_SENTENCE, EVENT_TOKEN, CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import Pair
from pts.store.run_writer import RunWriter
from pts.store.runs import run_table
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import Warehouse

_TOKENS_DRAWN = 200
"""Single tokens, whose counts say which the sampler could write in the pivot's place."""
_THROUGH = """success, if(len(prefix_token_ids) <= {end} and success is not null,
    list_concat(prefix_token_ids, token_ids)[:{end}], []) as ids"""


class Pivot(NamedTuple):
    judged: Judged
    seen: dict[TokenIds, Estimate]
    """The success rate after each token that its run's rollouts took there."""


class Pairs(ResamplingJob[PairSettings, Any]):
    kind, version, settings_type, unit_name = "pairs", 2, PairSettings, "findings"

    def __init__(
        self,
        settings: PairSettings,
        warehouse: Warehouse,
        observer: Observer,
        pivots: Sequence[Judged],
        *,
        quotas: Sequence[int] | None = None,
        source: Warehouse | None = None,
    ) -> None:
        """`quotas` are the pairs that are wanted in all, of pivots that hurt, and that help.

        `source` has the pivots' runs, where that is not the warehouse that this run goes to.
        """
        super().__init__(settings, warehouse, observer)
        self.units, self.first, self._source = pivots, pivots[0].placed, source
        self._quotas = list(quotas or [len(pivots)] * 3)

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        settings, find = PairSettings.taken_from(values), Stored(Reader(warehouse)).get
        events, sites = list(map(find, values["events"])), Sites(settings, warehouse, observer)
        if None in events:
            raise PtsError("the pivots that it paired are not in this warehouse")
        pivots = [sites.judged(event) for event in filter(None, events)]
        return cls(settings, warehouse, observer, pivots, quotas=values["quotas"])

    def describe(self, runs: Sequence[Run]) -> Description:
        events = [(judged.placed.event, judged) for judged in self.units]
        described = [[e.event_id, e.label, hint_of(e), judged.identity] for e, judged in events]
        own = Description(
            {"quotas": self._quotas},
            {"data_hash": digest(described)},
            {"events": [event.event_id for event, _ in events]},
        )
        return self.describe_events(runs, events) | own

    def stages(self, run: RunWriter) -> Iterator[Sequence[Judged]]:
        """Each takes no more pivots than are wanted if all of them pair, so none is wasted."""
        left, found, taken = list(self.units), Counter[bool](), 0
        while True:
            hoped, stage, others = found.copy(), list[Judged](), list[Judged]()
            for judged in left:
                side = helps(judged.placed.event)
                is_wanted = hoped.total() < self._quotas[0] and hoped[side] < self._quotas[1 + side]
                (stage if is_wanted else others).append(judged)
                hoped[side] += is_wanted
            if not stage:
                return
            yield stage
            rows = run.stored("pairs", "question_index, label")
            paired = {row["question_index"] for row in rows if row["label"] is not None}
            found.update(helps(j.placed.event) for n, j in enumerate(stage, taken) if n in paired)
            left, taken = others, taken + len(stage)

    def task(self, number: int, unit: Judged) -> Task[Any]:
        seen, place = {}, unit.placed.place
        if place and unit.placed.event.event_type == EVENT_TOKEN:
            columns = _THROUGH.format(end=place.end + 1)
            source, run_id = self._source or self.warehouse, place.run["run_id"]
            taken = run_table(source, run_id, "rollouts", columns, place.question_index)
            seen = _rates(taken, place.context)
        return super().task(number, Pivot(unit, seen))

    def steps(self, task: Task[Pivot]) -> Steps[Records]:
        event_id = task.unit.judged.placed.event.event_id
        try:
            found = asdict((yield from self._partner(task)))
        except (NoPartnerError, UnverifiableError, UndecidableError) as error:
            found = {"reason": str(error)}
        return [
            Pair(run_id=self.run.run_id, question_index=task.number, event_id=event_id, **found)
        ]

    def _partner(self, task: Task[Pivot]) -> Steps[Partner]:
        (judged, seen), model, settings = task.unit, self.backend.model, self.settings
        event, site = judged.placed.event, self.site(judged)
        context, generated = site.context, site.context[len(site.prompt) :]
        own, is_own = _ids_of(judged.placed, model, context), judged.placed.is_of(model)
        # Seeds of their own, apart from the rollouts on which the pivot was chosen too.
        rollouts = self.rollouts_at(task, f"a partner of {event.event_id}", site)

        def measure(texts: Sequence[TokenIds], stage: Stage) -> Steps[list[Estimate]]:
            after = [Prefix(generated + ids, len(generated + ids)) for ids in texts]
            return list(
                map(Estimate.of, (yield from rollouts.draw(after, settings.num_samples, stage)))
            )

        def is_other(ids: TokenIds) -> bool:
            """Neither may be the start of the other, which would be no choice between them."""
            shared, label = min(len(ids), len(own)), _reads_as(model, context, ids)
            return ids[:shared] != own[:shared] and label not in (None, event.label)

        pairing = Pairing(
            measure=measure,
            pivot=own,
            pivot_helps=helps(event),
            min_gap=settings.min_prob_delta,
            noun=event.granularity,
        )
        usable = {
            ids: rate for ids, rate in seen.items() if is_own and (ids == own or is_other(ids))
        }
        if (partner := pairing.plain_partner(usable)) is None:
            before = Prefix(generated, len(generated))
            possible = yield from (
                self._likely_tokens(rollouts, before, event)
                if event.event_type == EVENT_TOKEN
                else self._contrary_texts(rollouts, before, event, len(own))
            )
            if not (others := list(islice(filter(is_other, possible), settings.num_candidates))):
                raise NoPartnerError(f"the sampler has no other {event.granularity} to draw there")
            partner = yield from pairing.choose(others)
        rates = yield from pairing.confirmed_rates(partner)
        is_named = is_own and event.model_id not in (None, "unknown")
        used = {
            "model_id": event.model_id if is_named else model.model_id,
            "model_revision": model.revision,
            "grader": judged.grader.name,
            "grader_version": judged.grader_version,
        }
        label, token_id = str(_reads_as(model, context, partner)), partner[0]
        return Partner(
            label, None if partner[1:] else token_id, *rates, used, context, own, partner
        )

    def _likely_tokens(
        self, rollouts: Rollouts, before: Prefix, event: CausalReasoningEvent
    ) -> Steps[list[TokenIds]]:
        """Any that the pivot's file suggests comes first."""
        (draws,) = yield from rollouts.draw([before], _TOKENS_DRAWN, "token", kind="one token")
        counts = Counter(tuple(draw.token_ids.tolist()) for draw in draws)
        hinted = encode_exactly(self.backend.model.tokenizer, hint_of(event) or "") or ()
        return list(dict.fromkeys([*[hinted] * (len(hinted) == 1), *dict(counts.most_common())]))

    def _contrary_texts(
        self, rollouts: Rollouts, before: Prefix, event: CausalReasoningEvent, length: int
    ) -> Steps[list[TokenIds]]:
        """Return what rollouts write in its place, first those that most often end the other way.

        That is their next sentence or, for a span, as many tokens as it has.
        """
        rollouts.forget(lambda draw: None if draw.purpose == "text" else 0)
        (draws,) = yield from rollouts.draw([before], self.settings.num_samples, "text")
        tokenizer, votes = self.backend.model.tokenizer, Counter[TokenIds]()
        for draw in draws:
            ids = tuple(draw.token_ids.tolist())
            if event.event_type == EVENT_SENTENCE:
                body = ids[: -1 if draw.finish_reason == "stop" else None]
                length = first_step_length(tokenizer, body, like=event.label) or 1
            votes[ids[:length]] += 1 if draw.success != helps(event) else -1
        return list(dict(votes.most_common()))


def _ids_of(placed: Placed, model: Model, context: TokenIds) -> TokenIds:
    event = placed.event
    if event.event_type == EVENT_TOKEN:
        return (token_id_of(model, event.label, event.token_id, context),)
    if placed.place and placed.is_of(model):
        return placed.place.own_ids
    if not (ids := encode_after(model.tokenizer, context, event.label)):
        raise UnverifiableError("its text is empty")
    return ids


def _rates(rollouts: Any, context: TokenIds) -> dict[TokenIds, Estimate]:
    rates: dict[TokenIds, Estimate] = {}
    if rollouts is not None:
        for ids, success in zip(rollouts["ids"], rollouts["success"].to_pylist(), strict=True):
            own = ids.values.to_numpy()
            if len(own) == len(context) + 1 and (own[:-1] == context).all():
                token = (int(own[-1]),)
                rates[token] = rates.get(token, Estimate(0, 0)) + Estimate(int(success), 1)
    return rates


def _reads_as(model: Model, context: TokenIds, token_ids: TokenIds) -> str | None:
    """Return the tokens' text after `context`, or None if it holds only part of a character."""
    text = decode_after(model.tokenizer, context, token_ids)
    return text if text and "\ufffd" not in text else None
