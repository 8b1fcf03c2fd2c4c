"""`pts run`: search each question of a dataset, and append what is found to the warehouse."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from pts.ingest.questions import Question
from pts.runners.grading.calibration import calibrate_first
from pts.runners.grading.choose import choose_graders, describe_data
from pts.runners.grading.gates import Checks
from pts.runners.grading.types import Grader, UnsuitableQuestionError
from pts.runners.links.linking import append_links
from pts.runners.links.nodes import stored_nodes
from pts.runners.models.loading import using_threads
from pts.runners.observer import Observer
from pts.runners.pools.pool import Emit, Recipe, open_pool
from pts.runners.question_runs import describe_run, manifest_of, question_record
from pts.runners.question_sets import read_dataset
from pts.runners.search.engine import Engine
from pts.runners.search.rollouts import STORED_COLUMNS
from pts.runners.settings import Execution, RunSettings
from pts.schema.ids import digest
from pts.schema.records import Manifest, Rollout
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer


def run_search(
    settings: RunSettings,
    warehouse: Warehouse,
    observer: Observer,
    execution: Execution | None = None,
) -> str:
    """Run the search, or resume it, or find it complete. Return the run's id."""
    dataset = read_dataset(settings)
    grading = choose_graders(settings.oracle, dataset, required=settings.measures_success)
    observer.note(describe_data(dataset, grading))
    extra = {}
    if settings.measures_success:
        extra["calibration"] = calibrate_first(dataset, grading, Checks(), settings, observer)
    device = "cpu" if settings.backend == "openai" else settings.device
    recipe = Recipe(partial(_load, settings), lambda engine: engine.identity(), device)
    with open_pool(execution, recipe, observer) as pool:
        run_id = digest(pool.call(recipe.identify), dataset.data_hash, grading.identity)
        if is_complete(warehouse, run_id, observer.note):
            return run_id
        earlier = earlier_attempt(warehouse, run_id)
        today = earlier.get("started_at") or datetime.now(UTC)

        def describe(engine: Engine) -> Manifest:
            engine.today = today
            return manifest_of(run_id, "search", engine, dataset, grading, earlier, extra)

        manifest = replace(pool.call(describe), command=provenance()["command"])
        observer.note(describe_run(manifest, earlier))
        with RunWriter(Writer(warehouse), manifest) as run:
            done = {row["question_index"] for row in run.stored("questions", "question_index")}
            observer.start(len(dataset.questions), done=len(done), unit="questions")
            units = (
                (n, _Unit(n, question, grader, run.stored("rollouts", STORED_COLUMNS, question=n)))
                for n, (question, grader) in enumerate(
                    zip(dataset.questions, grading.graders, strict=True)
                )
                if n not in done
            )
            for index in pool.fill(run, partial(_search, manifest, today), units):
                observer.advance_to(index + 1)
            if settings.granularity == "all":
                run.flush()
                append_links(run, stored_nodes(warehouse, [run_id]), settings)
    return run_id


class _Unit(NamedTuple):
    number: int
    question: Question
    grader: Grader | None
    stored: Sequence[Mapping[str, Any]]
    """The rollouts of an earlier attempt."""


def _load(settings: RunSettings, observer: Observer) -> Engine:
    if settings.backend == "openai":
        from pts.runners.servers.engine import ServedEngine  # whose client is slow to import

        return ServedEngine(settings, observer)
    engine = Engine.load(settings, on_tokens=observer.count_tokens)
    if engine.probe and engine.probe.lens.caveat:
        observer.warn(engine.probe.lens.caveat)
    return engine


def _search(
    manifest: Manifest, today: datetime, engine: Engine, unit: _Unit, observer: Observer, emit: Emit
) -> None:
    index, question, grader, stored = unit
    prompt, skip_reason, traces, events = None, None, [], []
    engine.today, sampled = today, 0

    def keep(rollouts: Sequence[Rollout]) -> None:
        nonlocal sampled
        emit(*rollouts)
        sampled += len(rollouts)
        observer.advance_to(index + min(0.9, sampled / _expected_rollouts(engine.settings)))

    try:
        if grader is None and engine.settings.measures_success:
            raise UnsuitableQuestionError(
                "its answer is too long for a built-in grader"
                if question.answers
                else "it has no answer"
            )
        prompt = engine.prompt(question.query, question.history)
        bank = engine.bank(
            question,
            prompt,
            grader,
            run_id=manifest.run_id,
            question_index=index,
            batch_size=manifest.batch_size,
            stored=stored,
            keep=keep,
        )
        with using_threads(manifest.threads):
            sampled_traces = engine.sample_traces(question, bank)
            events = engine.search(
                sampled_traces,
                bank,
                model_id=manifest.model_id or engine.model.model_id,
                dataset_id=manifest.dataset_id,
                item_id=question.item_id,
            )
        traces = sampled_traces
    except UnsuitableQuestionError as error:
        skip_reason = str(error)
    record = question_record(manifest, index, question, grader, prompt, skip_reason)
    emit(*traces, *events, record)


def _expected_rollouts(settings: RunSettings) -> float:
    """Guess a question's cost, for the time left while the first is still running."""
    estimates = {
        "token": math.log2(settings.max_new_tokens),
        "sentence": settings.max_new_tokens / 20,
    }
    per_trace = sum(estimates[scale] for scale in settings.effect_scales) * settings.num_samples
    if settings.search == "adaptive":
        per_trace = settings.rollouts_per_trace / 5
    return settings.max_generations * (1 + per_trace)
