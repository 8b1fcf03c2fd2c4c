"""`pts sample`: seeded answers to a grid of questions, committed before anything judges them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pts.ingest.questions import Question
from pts.runners.banks.grids import build_grid
from pts.runners.grading.calibration import calibrate_first
from pts.runners.grading.choose import choose_graders, describe_data
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.loading import current_threads, using_threads
from pts.runners.models.text import response_text, thinking_opened_by
from pts.runners.observer import Observer
from pts.runners.question_runs import describe_run, manifest_of, question_record
from pts.runners.sampling.types import Prefix
from pts.runners.search.engine import Engine
from pts.runners.settings import BankSettings, RunSettings
from pts.schema.ids import digest
from pts.schema.records import Assessment, Sample
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

BANK_VERSION = 1
_OF_THE_SEARCH = (
    *("granularity", "max_generations", "search", "max_rollouts", "lexicon", "prob_threshold"),
    *("min_prob", "max_prob"),
)


class Timing(NamedTuple):
    """Of the one call that sampled a question."""

    seconds: float
    samples: int
    tokens: int


@dataclass
class Bank:
    """Reading the data and calibrating come before the model is loaded."""

    settings: RunSettings
    options: BankSettings
    observer: Observer
    is_timed: bool = False
    """A timed bank samples again what is stored, and its batches and threads are in its id."""
    timings: list[Timing] = field(default_factory=list)

    def __post_init__(self) -> None:
        settings, observer = self.settings, self.observer
        self._grid = build_grid(settings, self.options)
        dataset = self._grid.dataset
        self._grading = choose_graders(settings.oracle, dataset, required=False)
        self._checks = Checks(self.options.gate, self.options.diagnostic)
        observer.note(describe_data(dataset, self._grading))
        self.calibration = calibrate_first(dataset, self._grading, self._checks, settings, observer)
        started = time.perf_counter()
        self.engine = Engine.load(settings, on_tokens=observer.count_tokens)
        self.load_seconds = time.perf_counter() - started

    def fill(self, warehouse: Warehouse) -> str:
        """Sample the bank, or resume it, or find it complete. Return the run's id."""
        engine, dataset, observer = self.engine, self._grid.dataset, self.observer
        data_hash = digest(dataset.data_hash, self._grid.conditions)
        run_id = digest(
            self._identity(), data_hash, self._grading.identity, self._checks.source_hashes
        )
        if not self.is_timed and is_complete(warehouse, run_id, observer.note):
            return run_id
        earlier = earlier_attempt(warehouse, run_id)
        engine.today = earlier.get("started_at") or engine.today
        extra = self.options.model_dump(mode="json") | {
            "bank_version": BANK_VERSION,
            "calibration": self.calibration,
            "check_hashes": self._checks.source_hashes,
        }
        kind = "benchmark" if self.is_timed else "sample"
        manifest = manifest_of(run_id, kind, engine, dataset, self._grading, earlier, extra)
        manifest = replace(manifest, data_hash=data_hash)
        observer.note(describe_run(manifest, earlier))
        with using_threads(manifest.threads), RunWriter(Writer(warehouse), manifest) as run:
            stored = () if self.is_timed else run.stored("questions", "question_index")
            done = {row["question_index"] for row in stored}
            observer.start(len(dataset.questions), done=len(done), unit="questions")
            for index, question in enumerate(dataset.questions):
                if index not in done:
                    self._question(run, index, question)
                    observer.advance_to(index + 1)
        return run_id

    def _identity(self) -> dict[str, Any]:
        identity = {k: v for k, v in self.engine.identity().items() if k not in _OF_THE_SEARCH}
        if self.is_timed:
            longest = self.engine.longest_prompt(self._grid.dataset.questions)
            identity |= {
                "batch_size": self.engine.batch_size(longest),
                "threads": current_threads(),
            }
        return identity | {"bank_version": BANK_VERSION}

    def _question(self, run: RunWriter, index: int, question: Question) -> None:
        grader, prompt, skip_reason, assessments = self._grading.graders[index], None, None, []
        try:
            prompt = self.engine.prompt(question.query, question.history)
        except UnsuitableQuestionError as error:
            skip_reason = str(error)
        else:
            opening = thinking_opened_by(self.engine.model.tokenizer, prompt)
            for sample in self._stored(run, index) or self._draw(run, index, question, prompt):
                text, is_finished = opening + sample["text"], sample["finish_reason"] == "stop"
                judged = self._checks.judge(question, grader, text, is_finished=is_finished)
                assessments.append(
                    Assessment(
                        run_id=run.run_id,
                        question_index=index,
                        sample_index=sample["sample_index"],
                        diagnostics=self._checks.diagnose(question, text),
                        **judged._asdict(),
                    )
                )
        record = question_record(run.manifest, index, question, grader, prompt, skip_reason)
        run.add(*assessments, record, unit=index)

    def _stored(self, run: RunWriter, index: int) -> Sequence[dict[str, Any]]:
        columns = "sample_index, text, finish_reason"
        return [] if self.is_timed else run.stored("samples", columns, question=index)

    def _draw(
        self, run: RunWriter, index: int, question: Question, prompt: tuple[int, ...]
    ) -> Sequence[dict[str, Any]]:
        engine, size = self.engine, run.manifest.batch_size
        rollout_bank = engine.bank(question, prompt, None, run_id=run.run_id, batch_size=size)
        started = time.perf_counter()
        (rollouts,) = rollout_bank.draw([Prefix()], self.settings.num_samples)
        tokens = sum(len(rollout.token_ids) for rollout in rollouts)
        self.timings.append(Timing(time.perf_counter() - started, len(rollouts), tokens))
        samples = [
            Sample(
                run_id=run.run_id,
                question_index=index,
                sample_index=rollout.sample_index,
                condition=self._grid.conditions[index],
                seed=rollout.seed,
                prompt_token_ids=prompt,
                token_ids=rollout.token_ids,
                token_probs=rollout.token_probs,
                text=response_text(
                    engine.model.tokenizer, rollout.token_ids, rollout.finish_reason
                ),
                finish_reason=rollout.finish_reason,
            )
            for rollout in rollouts
        ]
        run.add(*samples, unit=index)
        run.flush()
        return list(map(vars, samples))
