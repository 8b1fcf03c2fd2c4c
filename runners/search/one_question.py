"""The search of one question, with a model and a grader that the caller holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.entries import Entry
from pts.ingest.questions import Question, QuestionSet
from pts.runners.backend import Backend, Prefix, Run, TokenIds
from pts.runners.backends.local import Local
from pts.runners.driver import manifest_of, run_job
from pts.runners.given_traces import Encoded
from pts.runners.grading.choose import OF_PYTHON, Grading
from pts.runners.grading.types import Grader, UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.jobs.search import Search
from pts.runners.models.loading import LanguageModel
from pts.runners.observer import Logged
from pts.runners.question_job import Asked
from pts.runners.rollouts import Rollouts
from pts.runners.scheduling import Steps, schedule
from pts.runners.search.estimates import Estimate
from pts.runners.settings import RunSettings
from pts.runners.traces import encode_given
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import QuestionRecord, Trace
from pts.schema.records import Search as SearchRecord
from pts.store.runs import run_records
from pts.store.stored_events import Reader, Stored
from pts.store.warehouse import Warehouse


@dataclass(frozen=True)
class Given:
    model: LanguageModel
    question: Question
    grader: Grader | None
    dataset_id: str | None = None
    text: str | None = None
    """A trace, or a prefix to estimate from. It may hold the prompt."""


class OneQuestion(Search):
    has_item_id = True
    """Otherwise the question's own text stands in for one, and its events get none."""

    def __init__(self, settings: RunSettings, given: Given, warehouse: Warehouse | None) -> None:
        self._given = given
        super().__init__(settings, warehouse, Logged())  # type: ignore[arg-type]

    def read(self) -> None:
        given = self._given
        grading = Grading([given.grader], getattr(given.grader, "source_hash", ""))
        self.take_graded(QuestionSet(given.dataset_id, [given.question]), grading)

    def open_backend(self) -> Backend:
        return Local(self.backend_settings(), self.observer, self._given.model)

    def describe(self, runs: Sequence[Run]) -> Description:
        own = {"given_text": self._given.text, "dataset_id": self._given.dataset_id}
        return super().describe(runs) | Description(own, notes={"oracle": OF_PYTHON})

    def prompt(self, unit: Asked) -> TokenIds:
        return super().prompt(unit) if self._given.text is None else self._text()[0]

    def traces(self, unit: Asked, rollouts: Rollouts, rejects: list[Entry]) -> Steps[list[Trace]]:
        if self._given.text is None:
            return super().traces(unit, rollouts, rejects)
        if not (generated := self._text()[1]):
            raise PtsError("the reasoning trace is empty")
        return self.of_given(unit.question.query, rollouts, [Encoded(generated)])

    def item_id(self, question: Question) -> str | None:
        return question.item_id if self.has_item_id else None

    def events(self) -> list[CausalReasoningEvent]:
        """Search, and return the events with their contexts. A skipped question raises."""
        self.load()
        self.prompt(self.units[0])
        records: list[Any] = self._stored() if self.warehouse else self._unstored()
        for reason in (r.skip_reason for r in records if isinstance(r, QuestionRecord)):
            if reason:
                raise UnsuitableQuestionError(reason)
        ends = [record for record in records if isinstance(record, SearchRecord)]
        if count := len({end.trace_id for end in ends if end.status == "unresolved"}):
            self.observer.warn(
                f"{count} of {len({end.trace_id for end in ends})} traces of "
                f"{brief(self._given.question.query)} ran out of max_rollouts, "
                "and may hold more than was found"
            )
        return [record for record in records if isinstance(record, CausalReasoningEvent)]

    def load(self) -> None:
        if not hasattr(self, "backend"):
            super().load()

    def _stored(self) -> list[Any]:
        run_id = run_job(self)
        rows = (
            run_records(self.warehouse, run_id, kind) for kind in (QuestionRecord, SearchRecord)
        )
        return [*chain(*rows), *Stored(Reader(self.warehouse), run_id)]

    def _unstored(self) -> list[Any]:
        self._begin()
        (records,) = (o.records for o in self.perform([Task(0, self.units[0])]) if o.is_final)
        texts = {record.trace_id: record.text for record in records if isinstance(record, Trace)}
        for event in (record for record in records if isinstance(record, CausalReasoningEvent)):
            event.context = texts[event.trace_id or ""][: event.context_end]
        return list(records)

    def estimate(self) -> float:
        """Return P(success) after the text."""
        self._begin()
        prompt, generated = self._text()
        rollouts = self.rollouts_of(Task(0, self.units[0]), prompt)
        steps: Any = rollouts.draw([Prefix(generated, len(generated))], self.settings.num_samples)
        list(schedule([(0, steps)], self.backend, at_once=1))
        return Estimate.of(rollouts.drawn[: self.settings.num_samples]).rate

    def _begin(self) -> None:
        self.load()
        self.begin(manifest_of(self, ()), self.today)

    def _text(self) -> tuple[TokenIds, TokenIds]:
        query, text = self._given.question.query, self._given.text or ""
        needs_room = self.settings.measures_success
        return encode_given(self.prompter, query, text, today=self.today, needs_room=needs_room)
