"""`pts sample`: seeded answers to a grid of questions, committed before anything judges them."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from pts.runners.backend import Prefix, Run
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.grids import build_grid
from pts.runners.job import Description, Task
from pts.runners.job_settings import BankSettings
from pts.runners.models.text import response_text, thinking_opened_by
from pts.runners.observer import Observer
from pts.runners.question_job import Asked, QuestionJob
from pts.runners.scheduling import Records, Steps
from pts.schema.ids import digest
from pts.schema.records import Assessment, Rollout, Sample
from pts.store.runs import run_table
from pts.store.warehouse import Warehouse

_AS_ROLLOUTS = "'search' as purpose, sample_index, token_ids, token_probs, finish_reason"


class Bank(QuestionJob[BankSettings]):
    kind, settings_type = "sample", BankSettings

    def __init__(self, settings: BankSettings, warehouse: Warehouse, observer: Observer) -> None:
        super().__init__(settings, warehouse, observer)
        grid, self._checks = build_grid(settings), Checks(settings.gate, settings.diagnostic)
        self._conditions = grid.conditions
        self.take(grid.dataset, self._checks, needs_grader=False)

    def describe(self, runs: Sequence[Run]) -> Description:
        described = super().describe(runs)
        data_hash = digest(described.fields["data_hash"], self._conditions)
        own = Description({"check_hashes": self._checks.source_hashes}, {"data_hash": data_hash})
        return described | own

    def task(self, number: int, unit: Asked) -> Task[Asked]:
        own = run_table(self.warehouse, self.run.run_id, "samples", _AS_ROLLOUTS, number)
        tables = [table for table in (super().task(number, unit).stored, own) if table is not None]
        return Task(
            number, unit, pa.concat_tables(tables, promote_options="default") if tables else None
        )

    def steps(self, task: Task[Asked]) -> Steps[Records]:
        (question, grader, *_), tokenizer = task.unit, self.backend.model.tokenizer
        try:
            prompt = self.prompt(task.unit)
        except UnsuitableQuestionError as error:
            return [self.record(task, None, str(error))]
        as_sample = partial(self._sample, prompt)
        rollouts = self.rollouts(
            task, question.item_id, prompt, self.sampling, None, as_record=as_sample, least_pilot=0
        )
        (draws,) = yield from rollouts.draw([Prefix()], self.settings.num_samples)
        self.observer.timed(rollouts.seconds, len(draws), sum(len(d.token_ids) for d in draws))
        opening, assessments = thinking_opened_by(tokenizer, prompt), []
        for draw in draws:
            text = opening + response_text(tokenizer, draw.token_ids.tolist(), draw.finish_reason)
            is_finished = draw.finish_reason == "stop"
            judged = self._checks.judge(question, grader, text, is_finished=is_finished)
            assessments.append(
                Assessment(
                    run_id=self.run.run_id,
                    question_index=task.number,
                    sample_index=draw.sample_index,
                    diagnostics=self._checks.diagnose(question, text),
                    **judged._asdict(),
                )
            )
        return [*assessments, self.record(task, rollouts)]

    def _sample(self, prompt: tuple[int, ...], rollout: Rollout) -> Sample:
        names = ("run_id", "question_index", "sample_index", "seed", "token_ids", "token_probs")
        tokenizer, reason = self.backend.model.tokenizer, rollout.finish_reason
        return Sample(
            **{name: getattr(rollout, name) for name in names},
            condition=self._conditions[rollout.question_index],
            prompt_token_ids=prompt,
            text=response_text(tokenizer, list(map(int, rollout.token_ids)), reason),
            finish_reason=reason,
        )
