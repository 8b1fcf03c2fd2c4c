"""`pts export --format dpo`: for each pivot, a token that the model could have written instead.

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
from pts.runners.models.text import decode_after, encode_exactly
from pts.runners.observer import Observer
from pts.runners.places import UnverifiableError, token_id_of
from pts.runners.resampling import Judged, ResamplingJob, Sites
from pts.runners.scheduling import Records, Steps
from pts.runners.search.estimates import Estimate
from pts.runners.search.pairs import NoPartnerError, Pairing, Partner, Stage, helps, hint_of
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
    seen: dict[int, Estimate]
    """The success rate after each token that its run's rollouts took there."""


class Pairs(ResamplingJob[PairSettings, Any]):
    kind, settings_type, unit_name = "pairs", PairSettings, "pivots"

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
        if place:
            columns = _THROUGH.format(end=place.end + 1)
            source, run_id = self._source or self.warehouse, place.run["run_id"]
            taken = run_table(source, run_id, "rollouts", columns, place.question_index)
            seen = _rates(taken, place.trace_ids[: place.end])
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
        own_id = token_id_of(model, event.label, event.token_id, context)
        # Seeds of their own, apart from the rollouts on which the pivot was chosen too.
        rollouts = self.rollouts_at(task, f"a partner of {event.event_id}", site)

        def measure(token_ids: Sequence[int], stage: Stage) -> Steps[list[Estimate]]:
            after = [Prefix((*generated, token_id), len(generated) + 1) for token_id in token_ids]
            return list(
                map(Estimate.of, (yield from rollouts.draw(after, settings.num_samples, stage)))
            )

        def is_other(token_id: int) -> bool:
            label = _reads_as(model, context, token_id)
            return token_id != own_id and label not in (None, event.label)

        pairing = Pairing(
            measure=measure,
            pivot_id=own_id,
            pivot_helps=helps(event),
            min_gap=settings.min_prob_delta,
        )
        is_own = judged.placed.is_of(model)
        usable = {t: rate for t, rate in seen.items() if is_own and (t == own_id or is_other(t))}
        if (partner_id := pairing.plain_partner(usable)) is None:
            before = [Prefix(generated, len(generated))]
            (draws,) = yield from rollouts.draw(before, _TOKENS_DRAWN, "token", kind="one token")
            counts = Counter(int(token_id) for draw in draws for token_id in draw.token_ids)
            hinted = encode_exactly(model.tokenizer, hint_of(event) or "") or ()
            possible = dict.fromkeys([*hinted[: len(hinted) == 1], *dict(counts.most_common())])
            if not (others := list(islice(filter(is_other, possible), settings.num_candidates))):
                raise NoPartnerError("the sampler has no other token to draw there")
            partner_id = yield from pairing.choose(others)
        rates = yield from pairing.confirmed_rates(partner_id)
        is_named = is_own and event.model_id not in (None, "unknown")
        used = {
            "model_id": event.model_id if is_named else model.model_id,
            "model_revision": model.revision,
            "grader": judged.grader.name,
            "grader_version": judged.grader_version,
        }
        return Partner(str(_reads_as(model, context, partner_id)), partner_id, *rates, used)


def _rates(rollouts: Any, context: TokenIds) -> dict[int, Estimate]:
    rates: dict[int, Estimate] = {}
    if rollouts is not None:
        for ids, success in zip(rollouts["ids"], rollouts["success"].to_pylist(), strict=True):
            own = ids.values.to_numpy()
            if len(own) == len(context) + 1 and (own[:-1] == context).all():
                token_id = int(own[-1])
                rates[token_id] = rates.get(token_id, Estimate(0, 0)) + Estimate(int(success), 1)
    return rates


def _reads_as(model: Model, context: TokenIds, token_id: int) -> str | None:
    """Return a token's text after `context`, or None if it is only part of a character."""
    text = decode_after(model.tokenizer, context, [token_id])
    return text if text and "\ufffd" not in text else None
