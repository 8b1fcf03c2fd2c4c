"""`pts regrade`: a stored search under another grader, as a new run, with no sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.choose import Grading, choose_graders
from pts.runners.grading.types import Grader, UnsuitableQuestionError, Verdict
from pts.runners.models.loading import load_tokenizer
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.origins import source_of
from pts.runners.search.engine import RUNNER_VERSION, grading_of, load_encoder
from pts.runners.search.findings import Findings
from pts.runners.search.meanings import Meanings
from pts.runners.search.rejudging import StoredSearch, rejudge
from pts.runners.search.reporting import report
from pts.runners.settings import ModelChoice, RunSettings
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
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import find_run, is_complete, run_records
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

REGRADE_VERSION = 1


def regrade(
    warehouse: Warehouse, name: str, oracle: str, choice: ModelChoice, observer: Observer
) -> str:
    """Return the new run's id. Regrading a regraded run starts again from its source."""
    source = find_run(warehouse, name)
    if source["kind"] == "regrade":
        source = find_run(warehouse, source["source_run_id"])
    label = f"run {source['run_id'][:12]}"
    if source["kind"] != "search":
        raise PtsError(f"{label} is of kind {source['kind']}; only a `pts run` stores rollouts")
    if source["status"] != "complete":
        raise PtsError(f"{label} is {source['status']}; repeat its command to finish it first")
    records = sorted(
        run_records(warehouse, source["run_id"], QuestionRecord), key=lambda r: r.question_index
    )
    questions = [Question.of_row(vars(record)) for record in records]
    grading = choose_graders(oracle, QuestionSet(source["dataset_id"], questions), required=True)
    manifest = _manifest(source, oracle, grading)
    if is_complete(warehouse, manifest.run_id, observer.note):
        return manifest.run_id
    observer.note(f"Regrading {label}, graded by {source['grader']}, with {grading.name}.")
    regrader = _Regrader(warehouse, source, manifest, choice)
    with RunWriter(Writer(warehouse), manifest) as run:
        done = {row["question_index"] for row in run.stored("questions", "question_index")}
        observer.start(len(records), done=len(done), unit="questions")
        for record, question, grader in zip(records, questions, grading.graders, strict=True):
            if record.question_index not in done:
                run.add(*regrader.question(record, question, grader), unit=record.question_index)
                observer.advance_to(record.question_index + 1)
    return manifest.run_id


def _manifest(source: dict[str, Any], oracle: str, grading: Grading) -> Manifest:
    lexicon = get_classifier().fingerprint
    versions = {"regrade_version": REGRADE_VERSION, "runner_version": RUNNER_VERSION}
    changed = {
        "run_id": digest(versions, source["run_id"], grading.identity, lexicon),
        "kind": "regrade",
        "source_run_id": source["run_id"],
        "grader": grading.name,
        "settings": source["settings"]
        | versions
        | grading.settings
        | {"oracle": oracle, "lexicon": lexicon},
    }
    return Manifest(**{f.name: source[f.name] for f in fields(Manifest)} | changed | provenance())


class _Regrader:
    def __init__(
        self, warehouse: Warehouse, source: dict[str, Any], manifest: Manifest, choice: ModelChoice
    ) -> None:
        self._warehouse, self._source_id, self._manifest = warehouse, source["run_id"], manifest
        self._settings = RunSettings.of_run(source)
        self._model_name = choice.model or source["model_id"]
        self._tokenizer = load_tokenizer(
            self._model_name,
            **source_of(source, self._model_name),
            trust_remote_code=choice.trust_remote_code,
        )
        self._encoder = load_encoder(self._settings) if self._settings.replaces_sentences else None

    def question(
        self, record: QuestionRecord, question: Question, grader: Grader | None
    ) -> list[Record | CausalReasoningEvent]:
        reason = record.skip_reason and f"the source run skipped it: {record.skip_reason}"
        rows: list[Record | CausalReasoningEvent] = []
        try:
            if grader is None:
                raise UnsuitableQuestionError("this grader has no answer to judge it by")
            rows = list(self._regraded(self._stored(record.question_index), question, grader))
        except UnsuitableQuestionError as error:
            reason = str(error)
        name = grader.name if grader else None
        return [
            *rows,
            replace(record, run_id=self._manifest.run_id, grader=name, skip_reason=reason),
        ]

    def _stored(self, index: int) -> StoredSearch:
        def read(kind: Any) -> list[Any]:
            return run_records(self._warehouse, self._source_id, kind, index)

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
        manifest, tokenizer = self._manifest, self._tokenizer
        rollouts = [
            replace(rollout, run_id=manifest.run_id, **verdict._asdict())
            for rollout, verdict in zip(
                stored.rollouts, self._verdicts(stored.rollouts, question, grader), strict=True
            )
        ]
        yield from rollouts
        if not (self._settings.measures_success and stored.traces):
            return
        meanings = Meanings(tokenizer, self._encoder.embed) if self._encoder else None
        traces, effects = rejudge(stored, rollouts, self._settings, meanings)
        findings = [
            Findings(
                trace=trace,
                settings=self._settings,
                tokenizer=tokenizer,
                model_id=str(manifest.model_id),
                dataset_id=manifest.dataset_id,
                dataset_item_id=question.item_id,
            )
            for trace in traces
        ]
        yield from report(findings, effects)

    def _verdicts(
        self, rollouts: Sequence[Rollout], question: Question, grader: Grader
    ) -> Iterator[Verdict]:
        grading = cache(partial(grading_of, grader, question, self._tokenizer))
        for rollout in rollouts:
            ids, start = rollout.prefix_token_ids + rollout.token_ids, rollout.prompt_length
            yield grading(ids[:start])(ids[start:], rollout.finish_reason)
