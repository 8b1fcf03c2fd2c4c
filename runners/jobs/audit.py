"""`pts audit`: imported pivots against the 1 − π bound. One forward pass each, and no sampling."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.backends.local.distribution import next_tokens
from pts.runners.job import Description, Job, Task
from pts.runners.job_settings import AuditSettings
from pts.runners.models.loading import local_model
from pts.runners.observer import Observer
from pts.runners.places import Placed, UnverifiableError, of_one_model, token_id_of
from pts.runners.settings import SamplingSettings
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import Audit
from pts.store.filters import EventFilter
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import Warehouse

ASSUMPTION = (
    "The verdicts assume that few of the old rollouts were truncated: "
    "the bound needs the same total length budget before and after the token."
)


class AuditPivots(Job[AuditSettings, str]):
    kind, settings_type, unit_name = "audit", AuditSettings, "pivots"

    def __init__(
        self, settings: AuditSettings, warehouse: Warehouse, observer: Observer, run_id: str | None
    ) -> None:
        """The pivots are read twice, so that they need not be held in memory."""
        super().__init__(settings, warehouse, observer)
        self._source_run_id = run_id
        pivots, self._pivots = self._imported(observer), self._imported(Observer())
        if (first := next(pivots, None)) is None:
            raise PtsError("there are no imported pivotal tokens to audit; `pts import` some first")
        self._first, self.units = (
            Placed(first, None),
            [first.event_id, *(e.event_id for e in pivots)],
        )

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        return cls(AuditSettings.taken_from(values), warehouse, observer, run["source_run_id"])

    def load(self) -> None:
        self._model = local_model(self._first.model_source(self.settings))
        self._first.refuse_other(self._model, self.settings)

    def describe(self, runs: Sequence[Run]) -> Description:
        fields = {"source_run_id": self._source_run_id, "data_hash": digest(self.units)}
        return Description({}, self._model.runtime() | fields, {"assumption": ASSUMPTION})

    def run_id(self, identity: dict[str, Any], fields: Mapping[str, Any]) -> str:
        return digest(identity, fields["data_hash"], *self._model.identity.values())

    def work(self, task: Task[str]) -> list[Audit]:
        event = next(event for event in self._pivots if event.event_id == task.unit)
        probability, reason = None, None
        try:
            probability = self._probability(event)
        except UnverifiableError as error:
            reason = str(error)
        own: Any = {"run_id": self.run.run_id, "event_id": event.event_id, "reason": reason}
        return [Audit(**own, token_prob=probability, threshold=self.settings.prob_threshold)]

    def _imported(self, observer: Observer) -> Iterator[CausalReasoningEvent]:
        """Our own search has applied the bound already."""
        stored = Stored(Reader(self.warehouse), self._source_run_id)
        pivots = stored.narrowed(EventFilter(equal={"granularity": "token"}))
        imported = (event for event in pivots if event.origin_run_id is not None)
        return of_one_model(imported, self.settings, observer, noun="imported pivot")

    def _probability(self, event: CausalReasoningEvent) -> float:
        model, sampling = self._model, SamplingSettings.taken_from(self.settings)
        context = Placed(event, None).context_ids(model)
        token_id = token_id_of(model, event.label, event.token_id, context)
        if (probability := next_tokens(model, context, sampling).get(token_id)) is None:
            raise UnverifiableError(
                "this sampler never draws its token, so the settings may differ"
            )
        return probability
