"""What the jobs over a dataset of questions share: their grader, their prompts and their record."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.backend import Run, TokenIds
from pts.runners.grading.calibration import calibrate_first
from pts.runners.grading.choose import Grading, choose_graders, describe_data
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import Grader, UnsuitableQuestionError
from pts.runners.job import Description, SamplingJob, Task
from pts.runners.prompting import Prompter
from pts.runners.settings import QuestionSettings
from pts.schema.ids import digest
from pts.schema.records import QuestionRecord

Q = TypeVar("Q", bound=QuestionSettings)


class Asked(NamedTuple):
    question: Question
    grader: Grader | None


class QuestionJob(SamplingJob[Q, Asked], Generic[Q]):
    unit_name = "questions"
    calibration: dict[str, Any] | None = None

    def take(self, dataset: QuestionSet, checks: Checks | None) -> None:
        """Choose the graders and, given `checks`, calibrate them, before any model is loaded."""
        needs_grader = getattr(self.settings, "measures_success", False)
        grading = choose_graders(self.settings.oracle, dataset, required=needs_grader)
        self.observer.note(describe_data(dataset, grading))
        if checks:
            self.calibration = calibrate_first(
                dataset, grading, checks, self.settings, self.observer
            )
        self.take_graded(dataset, grading)

    def take_graded(self, dataset: QuestionSet, grading: Grading) -> None:
        self.units = list(map(Asked, dataset.questions, grading.graders))
        self._data = Description(
            {"graders": digest(grading.identity)},
            {
                "dataset_id": dataset.dataset_id,
                "data_hash": dataset.data_hash,
                "grader": grading.name,
            },
            {"query_key": dataset.query_key, "answer_key": dataset.answer_key}
            | {"calibration": self.calibration}
            | grading.settings,
        )

    def load(self) -> None:
        super().load()
        self.sampling = self.as_sampled(self.settings.sampling)
        self.prompter = Prompter.of(self.backend.model, self.settings)

    def describe(self, runs: Sequence[Run]) -> Description:
        lengths, problems = [], []
        for question, _ in self.units:
            try:
                lengths.append(len(self.prompt(question)))
            except UnsuitableQuestionError as error:
                problems.append(error)
        if not lengths:
            raise PtsError(f"no question can be sampled: {problems[0]}")
        own = self.prompter.identity | {"truncation_order": self.sampling.truncation_order}
        return (
            self.describe_backend(runs, self.sampling, max(lengths)) | self._data | Description(own)
        )

    def prompt(self, question: Question) -> TokenIds:
        return self.prompter.encode(question.query, question.history, today=self.today)

    def record(
        self, task: Task[Asked], prompt: TokenIds | None, skip_reason: str | None
    ) -> QuestionRecord:
        question, grader = task.unit
        return QuestionRecord(
            run_id=self.run.run_id,
            question_index=task.number,
            dataset_item_id=question.item_id,
            query=question.query,
            answers=question.answers,
            grader=grader.name if grader else None,
            prompt_length=len(prompt) if prompt else None,
            skip_reason=skip_reason,
            history=[message._asdict() for message in question.history] or None,
            source_id=question.source_id,
            source_fields=question.other_fields(self.run.settings["query_key"]),
        )
