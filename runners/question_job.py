"""What the jobs over a dataset of questions share: their grader, their prompts and their record."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.ingest.traces.given import GivenTrace
from pts.runners.backend import Run, TokenIds
from pts.runners.grading.behaviour import Judge
from pts.runners.grading.calibration import calibrate_first
from pts.runners.grading.choose import Grading, choose_graders, describe_data
from pts.runners.grading.gates import Checks
from pts.runners.grading.judging import judge_identity
from pts.runners.grading.types import Grader, UnsuitableQuestionError
from pts.runners.job import Description, SamplingJob, Task
from pts.runners.prompting import Prompter
from pts.runners.rollouts import Rollouts
from pts.runners.settings import Behaviour, QuestionSettings
from pts.schema.ids import digest
from pts.schema.records import QuestionRecord

Q = TypeVar("Q", bound=QuestionSettings)


class Asked(NamedTuple):
    question: Question
    grader: Grader | None
    traces: Sequence[GivenTrace] = ()
    is_thoughtless: bool = False
    stage: Any = None
    """For a job that asks a question more than once, what it does this time."""


class QuestionJob(SamplingJob[Q, Asked], Generic[Q]):
    unit_name = "questions"
    calibration: dict[str, Any] | None = None

    def take(
        self,
        dataset: QuestionSet,
        checks: Checks | None,
        *,
        needs_grader: bool = True,
        reads_answers: bool = False,
    ) -> None:
        """Choose the graders and, given `checks`, calibrate them, before any model is loaded."""
        own = self.settings if isinstance(self.settings, Behaviour) else None
        grading = choose_graders(
            self.settings.oracle,
            dataset,
            required=needs_grader and not reads_answers,
            behaviour=own,
        )
        used = grading.reading_answers() if reads_answers else grading
        self.observer.note(describe_data(dataset, used))
        if checks and grading.name:
            self.calibration = calibrate_first(
                dataset, grading, checks, self.settings, self.observer
            )
        self.take_graded(dataset, used)

    def take_graded(self, dataset: QuestionSet, grading: Grading) -> None:
        self.units = list(map(Asked, dataset.questions, grading.graders))
        self._grading = grading
        self._data = Description(
            {},
            {
                "dataset_id": dataset.dataset_id,
                "data_hash": dataset.data_hash,
                "grader": grading.name,
            },
            {"query_key": dataset.query_key, "answer_key": dataset.answer_key}
            | {"calibration": self.calibration},
        )

    def load(self) -> None:
        super().load()
        self.sampling = self.as_sampled(self.settings.sampling)
        self.prompter = Prompter.of(self.backend.model, self.settings)

    def describe(self, runs: Sequence[Run]) -> Description:
        lengths, problems = [], []
        for unit in self.units:
            try:
                lengths.append(len(self.prompt(unit)))
            except UnsuitableQuestionError as error:
                problems.append(error)
        if not lengths:
            raise PtsError(f"no question can be sampled: {problems[0]}")
        own = self.prompter.identity | {"truncation_order": self.sampling.truncation_order}
        grading, judge, notes = self._grading, self._grading.graders[0], dict[str, Any]()
        if isinstance(judge, Judge):
            notes["judged_by"] = judge_identity(self.judge_backend(judge), runs)
            grading = grading.judged_by(notes["judged_by"]["model_revision"])
        graders = Description({"graders": digest(grading.identity)}, {}, notes | grading.settings)
        described = self.describe_backend(runs, self.sampling, max(lengths))
        return described | self._data | graders | Description(own)

    def prompt(self, unit: Asked) -> TokenIds:
        return self.prompter.of_question(unit.question, today=self.today)

    def rollouts_of(self, task: Task[Asked], prompt: TokenIds, **options: Any) -> Rollouts:
        """Return the question's rollouts, which its grader grades."""
        (question, grader, *_), when_cut = task.unit, vars(self.settings).get("when_cut", "force")
        grade = self.grade_of(grader, question, prompt, when_cut) if grader else None
        return self.rollouts(task, question.item_id, prompt, self.sampling, grade, **options)

    def record(
        self, task: Task[Asked], rollouts: Rollouts | None, skip_reason: str | None = None
    ) -> QuestionRecord:
        question, grader, *_ = task.unit
        return QuestionRecord(
            run_id=self.run.run_id,
            question_index=task.number,
            dataset_item_id=question.item_id,
            query=question.query,
            answers=question.answers,
            grader=grader.name if grader else None,
            prompt_length=len(rollouts.prompt) if rollouts else None,
            max_new_tokens=rollouts.sampling.max_new_tokens if rollouts else None,
            stops=question.stops or None,
            skip_reason=skip_reason,
            history=[message._asdict() for message in question.history] or None,
            source_id=question.source_id,
            source_fields=question.other_fields(self.run.settings["query_key"]),
        )
