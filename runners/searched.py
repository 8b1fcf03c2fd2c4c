"""A stored run's traces, a question at a time, and the jobs that read them with the model again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.job import Description, Job, U
from pts.runners.observer import Observer
from pts.runners.places import Places
from pts.runners.settings import ModelChoice
from pts.schema.records import QuestionRecord, Search, SuccessCurve, Trace
from pts.store.runs import run_records, run_with_effects
from pts.store.warehouse import Warehouse

M = TypeVar("M", bound=ModelChoice)


class Searched(NamedTuple):
    trace: Trace
    """With the outcome that the run gave it."""
    curve: SuccessCurve | None


def traces_of(warehouse: Warehouse, run: Run, question: QuestionRecord) -> list[Searched]:
    """A regrade has outcomes and curves of its own, on its source's traces."""
    run_id, index, is_regrade = run["run_id"], question.question_index, run["kind"] == "regrade"
    traces = run_records(warehouse, run["source_run_id"] if is_regrade else run_id, Trace, index)
    if is_regrade:
        ends = {end.trace_id: end for end in run_records(warehouse, run_id, Search, index)}
        traces = [
            replace(trace, success=end.success, answer=_spelt(end.canonical_answer, trace.answer))
            for trace in traces
            if (end := ends.get(trace.trace_id))
        ]
    curves = {c.trace_id: c for c in run_records(warehouse, run_id, SuccessCurve, index)}
    return [Searched(trace, curves.get(trace.trace_id)) for trace in traces]


def _spelt(canonical: str | None, earlier: str | None) -> str | None:
    return earlier if canonical in (None, canonical_answer(earlier)) else canonical


def distinct(searched: Iterable[Searched]) -> list[Searched]:
    """Keep the first of the traces that have the same tokens."""
    first: dict[Any, Searched] = {}
    for own in searched:
        first.setdefault(own.trace.token_ids, own)
    return list(first.values())


class TraceJob(Job[M, U], Generic[M, U]):
    """It adds to a run, with that run's model in this process."""

    def __init__(self, settings: M, warehouse: Warehouse, observer: Observer, name: str) -> None:
        super().__init__(settings, warehouse, observer)
        self.source = run_with_effects(warehouse, name)
        self.questions = run_records(warehouse, self.source["run_id"], QuestionRecord)
        found = (own for question in self.questions for own in self.traces(question))
        if (first := next(found, None)) is None:
            raise PtsError(f"run {self.source['run_id'][:12]} has no trace")
        self._first = Places(warehouse).of_trace(first.trace, self.source["run_id"])

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        settings: Any = cls.settings_type.taken_from(values)
        return cls(settings, warehouse, observer, run["source_run_id"])

    def traces(self, question: QuestionRecord) -> list[Searched]:
        return traces_of(self.warehouse, self.source, question)

    def load(self) -> None:
        from pts.runners.experiments.versions import has_the_tokens_of
        from pts.runners.models.loading import local_model

        self.model = local_model(self._first.model_source(self.settings))
        self._first.refuse_other(self.model, self.settings)
        own = next(own for question in self.questions for own in self.traces(question))
        if not has_the_tokens_of(own.trace, self.model):
            raise PtsError(f"{self.model.model_id} has another tokenizer than these traces")

    def describe(self, runs: Sequence[Run]) -> Description:
        source = self.source
        own = {"source": [source["run_id"], len(self.questions)]}
        fields = self.model.runtime() | {"source_run_id": source["run_id"]}
        return Description(self.model.identity | own, fields, {"outcome_name": source["outcome"]})
