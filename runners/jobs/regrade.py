"""`pts regrade`: a stored search under another grader, as a new run, with no sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.backend import Asking, Backend, Run
from pts.runners.grade import Grade, Graded
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.judging import judge_identity, open_judge
from pts.runners.grading.types import Forcing, Grader, UnsuitableQuestionError, forcing_of
from pts.runners.job import Description, Job, Task
from pts.runners.job_settings import RegradeSettings
from pts.runners.models.sources import load_tokenizer
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.places import source_of
from pts.runners.scheduling import answered
from pts.runners.search.findings import Findings
from pts.runners.search.meanings import load_encoder, meanings_for
from pts.runners.search.rejudging import StoredSearch, rejudge
from pts.runners.search.reporting import report
from pts.runners.settings import Behaviour, RunSettings
from pts.schema.categories import get_classifier
from pts.schema.events import CausalReasoningEvent
from pts.schema.ids import digest
from pts.schema.records import (
    Decision,
    ForcedPoint,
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
        is_named = settings.oracle or settings.pattern or settings.judge
        self._oracle = (
            settings.oracle or (is_named and "auto") or source["settings"].get("oracle", "auto")
        )
        self._behaviour = (
            Behaviour.taken_from(settings)
            if is_named
            else Behaviour.of_run(source["settings"], settings.judge_base_url)
        )
        self._judge: Backend | None = None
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
        # A grader that is named is the outcome from now on, in the place of the answers.
        self._followed_answers, outcome = self.searched.follows_answers, self.searched.outcome
        if self._followed_answers and (
            self._oracle != self.searched.oracle or self._behaviour.outcome_name
        ):
            outcome = "success"
        self.searched = self.searched.model_copy(update={"outcome": outcome})
        reads = self.searched.follows_answers
        grading = choose_graders(
            self._oracle, dataset, required=not reads, behaviour=self._behaviour
        )
        self._grading = grading.reading_answers() if reads else grading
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
        if self._behaviour.judge:
            own = source | {"model": name, "trust_remote_code": trusts}
            self._judge = open_judge(self._behaviour, own, self.observer)

    def close(self) -> None:
        if self._judge:
            self._judge.close()

    def describe(self, runs: Sequence[Run]) -> Description:
        source, grading, judged_by = self._source, self._grading, None
        if self._judge:
            judged_by = judge_identity(self._judge, runs)
            grading = grading.judged_by(judged_by["model_revision"])
        identity = {"graders": digest(grading.identity), "lexicon": get_classifier().fingerprint}
        kept = {
            f.name: source[f.name]
            for f in fields(Manifest)
            if f.name not in ("run_id", "kind", "settings")
        }
        return Description(
            identity | {"source_run_id": source["run_id"]},
            kept | {"source_run_id": source["run_id"], "grader": grading.name},
            source["settings"]
            | identity
            | grading.settings
            | vars(self._behaviour)
            | {"oracle": self._oracle, "judged_by": judged_by, "outcome": self.searched.outcome},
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
            stored = self._stored(record.question_index)
            rows = [
                *self._regraded(stored, question, grader),
                *self._points(stored, record, grader),
            ]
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
        # Those that were never graded, or that this grader takes no forced text from, are no use.
        is_forcing = forcing_of(grader) != Forcing(None, None)
        unused = ("budget", "likelihood", *(() if is_forcing else ("forced",)))
        stored = replace(stored, rollouts=[r for r in stored.rollouts if r.purpose not in unused])
        verdicts = answered(self._verdicts(stored.rollouts, question, grader), self._judge)
        rollouts = [
            replace(
                rollout,
                run_id=manifest.run_id,
                canonical_answer=canonical_answer(graded.answer),
                success=graded.success,
                answer=graded.answer,
                forced_text=graded.forced_text,
                judge_reply=graded.judge_reply,
                sampled_tokens=graded.tokens,
            )
            for rollout, graded in zip(stored.rollouts, verdicts, strict=True)
        ]
        yield from rollouts
        if not (self.searched.measures_success and stored.traces):
            return
        meanings = meanings_for(stored.traces, tokenizer, self._encoder)
        traces, effects = rejudge(
            stored, rollouts, self.searched, meanings, followed_answers=self._followed_answers
        )
        findings = [
            Findings(t, self.searched, tokenizer, manifest, question.item_id) for t in traces
        ]
        yield from report(findings, effects)

    def _points(
        self, stored: StoredSearch, record: QuestionRecord, grader: Grader
    ) -> list[ForcedPoint]:
        ids = {t.trace_id for t in stored.traces if forcing_of(grader) != Forcing(None, None)}
        points = run_records(self.warehouse, record.run_id, ForcedPoint, record.question_index)
        return [replace(point, run_id=self.run.run_id) for point in points if point.trace_id in ids]

    def _verdicts(
        self, rollouts: Sequence[Rollout], question: Question, grader: Grader
    ) -> Iterator[Asking[Graded]]:
        when_cut = self.searched.when_cut
        grade_after = cache(
            partial(
                Grade,
                grader,
                question,
                self._tokenizer,
                when_cut=when_cut,
                judge_backend=self._judge,
            )
        )
        for rollout in rollouts:
            ids, start = rollout.prefix_token_ids + rollout.token_ids, rollout.prompt_length
            yield grade_after(ids[:start]).again(
                ids[start:], rollout.finish_reason, rollout.forced_text
            )
