"""`pts regrade`: a stored search under another grader, as a new run, with no sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.backend import Run
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.types import Grader, UnsuitableQuestionError, Verdict
from pts.runners.job import Description, Job, Task
from pts.runners.models.sources import load_tokenizer
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.places import source_of
from pts.runners.rollouts import grading_of
from pts.runners.search.findings import Findings
from pts.runners.search.meanings import Meanings, load_encoder
from pts.runners.search.rejudging import StoredSearch, rejudge
from pts.runners.search.reporting import report
from pts.runners.settings import RegradeSettings, RunSettings
from pts.schema.categories import get_classifier
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import (
    Decision,
    Manifest,
    QuestionRecord,
    Record,
    Rollout,
    Search,
    Sentence,
    Trace,
)
from pts.store.runs import find_run, run_records
from pts.store.warehouse import Warehouse


class Regrade(Job[RegradeSettings, tuple[QuestionRecord, Question, Grader | None]]):
    kind, settings_type, unit_name = "regrade", RegradeSettings, "questions"

    def __init__(
        self, settings: RegradeSettings, warehouse: Warehouse, observer: Observer, name: str
    ) -> None:
        """Regrading a regraded run starts again from its source."""
        super().__init__(settings, warehouse, observer)
        source = find_run(warehouse, name)
        self._oracle = settings.oracle or source["settings"].get("oracle", "auto")
        if source["kind"] == "regrade":
            source = find_run(warehouse, source["source_run_id"])
        label = f"run {source['run_id'][:12]}"
        if source["kind"] != "search":
            raise PtsError(f"{label} is of kind {source['kind']}; only a `pts run` is regraded")
        if source["status"] != "complete":
            raise PtsError(f"{label} is {source['status']}; repeat its command to finish it first")
        self._source, self.searched = source, RunSettings.taken_from(source["settings"])
        records = run_records(warehouse, source["run_id"], QuestionRecord)
        records.sort(key=lambda record: record.question_index)
        questions = [Question.of_row(vars(record)) for record in records]
        dataset = QuestionSet(source["dataset_id"], questions)
        self._grading = choose_graders(self._oracle, dataset, required=True)
        self.units = list(zip(records, questions, self._grading.graders, strict=True))
        observer.note(
            f"Regrading {label}, graded by {source['grader']}, with {self._grading.name}."
        )

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        return cls(RegradeSettings.taken_from(values), warehouse, observer, run["source_run_id"])

    def load(self) -> None:
        self._model_name = name = self.settings.model or self._source["model_id"]
        source, trusts = source_of(self._source, name), self.settings.trust_remote_code
        self._tokenizer = load_tokenizer(
            name, base=source["base_model"], revision=source["revision"], trust_remote_code=trusts
        )
        self._encoder = load_encoder(self.searched) if self.searched.replaces_sentences else None

    def describe(self, runs: Sequence[Run]) -> Description:
        source, grading = self._source, self._grading
        identity = {"graders": digest(grading.identity), "lexicon": get_classifier().fingerprint}
        kept = {
            f.name: source[f.name]
            for f in fields(Manifest)
            if f.name not in ("run_id", "kind", "settings")
        }
        return Description(
            identity | {"source_run_id": source["run_id"]},
            kept | {"source_run_id": source["run_id"], "grader": grading.name},
            source["settings"] | identity | grading.settings | {"oracle": self._oracle},
        )

    def work(
        self, task: Task[tuple[QuestionRecord, Question, Grader | None]]
    ) -> list[Record | CausalReasoningEvent]:
        record, question, grader = task.unit
        reason = record.skip_reason and f"the source run skipped it: {record.skip_reason}"
        rows: list[Record | CausalReasoningEvent] = []
        try:
            if grader is None:
                raise UnsuitableQuestionError("this grader has no answer to judge it by")
            rows = list(self._regraded(self._stored(record.question_index), question, grader))
        except UnsuitableQuestionError as error:
            reason = str(error)
        name = grader.name if grader else None
        return [*rows, replace(record, run_id=self.run.run_id, grader=name, skip_reason=reason)]

    def _stored(self, index: int) -> StoredSearch:
        def read(kind: Any) -> list[Any]:
            return run_records(self.warehouse, self._source["run_id"], kind, index)

        traces, rollouts = read(Trace), read(Rollout)
        if any(decode(self._tokenizer, trace.token_ids) != trace.text for trace in traces):
            raise PtsError(
                f"the tokenizer of {self._model_name} does not give this run's text; "
                "name the model that it ran on with --model"
            )
        ids = {trace.trace_id for trace in traces}
        rest = ([r for r in read(k) if r.trace_id in ids] for k in (Search, Decision, Sentence))
        return StoredSearch(traces, rollouts, *rest)

    def _regraded(
        self, stored: StoredSearch, question: Question, grader: Grader
    ) -> Iterator[Record | CausalReasoningEvent]:
        manifest, tokenizer = self.run, self._tokenizer
        rollouts = [
            replace(
                rollout,
                run_id=manifest.run_id,
                canonical_answer=canonical_answer(verdict.answer),
                **verdict._asdict(),
            )
            for rollout, verdict in zip(
                stored.rollouts, self._verdicts(stored.rollouts, question, grader), strict=True
            )
        ]
        yield from rollouts
        if not (self.searched.measures_success and stored.traces):
            return
        meanings = Meanings(tokenizer, self._encoder.embed) if self._encoder else None
        traces, effects = rejudge(stored, rollouts, self.searched, meanings)
        findings = [
            Findings(t, self.searched, tokenizer, manifest, question.item_id) for t in traces
        ]
        yield from report(findings, effects)

    def _verdicts(
        self, rollouts: Sequence[Rollout], question: Question, grader: Grader
    ) -> Iterator[Verdict]:
        grading = cache(partial(grading_of, grader, question, self._tokenizer))
        for rollout in rollouts:
            ids, start = rollout.prefix_token_ids + rollout.token_ids, rollout.prompt_length
            yield grading(ids[:start])(ids[start:], rollout.finish_reason)
