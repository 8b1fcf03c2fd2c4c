"""The life of every run: its id, manifest, status, resume and progress, here or on Ray."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.forecast import Forecast, Meter, OutOfTokensError
from pts.runners.job import Job, Task
from pts.runners.observer import Observer
from pts.runners.scheduling import Output
from pts.runners.workers.interface import InOrder, Workers
from pts.runners.workers.opening import open_workers
from pts.schema.batches import RecordBatch
from pts.schema.records import Manifest
from pts.store.labels import label_run, refuse_taken
from pts.store.provenance import provenance
from pts.store.run_index import Label, run_index
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, list_runs, units_done
from pts.store.typed_command import TYPED_COMMAND
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

AnyJob = Job[Any, Any]

_COMMAND_OF_KIND = {"search": "run", "pairs": "export --format dpo", "sweep": "loop sweep"}
_TOKENS_BY_UNIT = """distinct question_index,
    sum(sampled_tokens) over (partition by question_index)::bigint as sampled_tokens"""


class _Result(NamedTuple):
    output: Output
    """Without its records."""
    tables: dict[str, pa.Table]


def run_job(job: AnyJob, label: Label | None = None) -> str:
    """Run the job, or resume it, or find it complete. Return the run's id."""
    warehouse, observer = job.warehouse, job.observer
    meter, job.forecast = Meter(observer), Forecast()
    with open_workers(job.settings, partial(_loaded, job), meter) as workers:
        try:
            runs = list_runs(warehouse)
            manifest = workers.call(lambda own: manifest_of(own, runs))
            manifest = replace(manifest, command=TYPED_COMMAND.get() or _as_command(job))
            run_id, earlier = manifest.run_id, earlier_attempt(warehouse, manifest.run_id)
            refuse_taken(run_index(warehouse), label and label.name, run_id)
            if earlier.get("status") == "complete" and not job.repeats:
                _give(label, warehouse, run_id)
                observer.note(f"Run {run_id[:12]} is already complete, so there is nothing to add.")
                return run_id
            manifest = job.resumed(manifest, earlier) if earlier else manifest
            job.begin(manifest, earlier.get("started_at") or datetime.now(UTC))
            observer.note(_announcement(manifest, is_begun=bool(earlier)))
            with RunWriter(Writer(warehouse), manifest) as run:
                _give(label, warehouse, run_id)
                try:
                    _fill(job, run, workers, meter)
                except OutOfTokensError:
                    run.stopped_by = "--max-tokens"
            return run_id
        finally:
            job.close()
            job.observer = observer


def manifest_of(job: AnyJob, runs: Sequence[Run]) -> Manifest:
    """Describe a loaded job. `runs` are those that its backend may know its model from."""
    described, settings = job.describe(runs), job.settings
    identity = settings.affecting_results() | described.identity
    identity[f"{job.kind}_version"] = job.version
    fields: dict[str, Any] = {
        "seed": getattr(settings, "seed", None),
        "kind": job.kind,
    } | described.fields
    return Manifest(
        run_id=job.run_id(identity, fields),
        settings=settings.model_dump(mode="json") | identity | described.notes,
        **fields | provenance(),
    )


def _give(label: Label | None, warehouse: Warehouse, run_id: str) -> None:
    if label and (label.name or label.tags):
        label_run(Writer(warehouse), run_id, name=label.name, tags=label.tags)


def _as_command(job: AnyJob) -> str:
    """Spell a job that a program started as the command that has its settings."""
    name = _COMMAND_OF_KIND.get(job.kind, job.kind.replace("_", "-"))
    return shlex.join(["pts", *name.split(), *job.settings.as_flags()])


def _fill(job: AnyJob, run: RunWriter, workers: Workers[AnyJob], meter: Meter) -> None:
    """Units end in any order and are stored in theirs, so those stored are always the first."""
    done = 0 if job.repeats else units_done(job.warehouse, run.run_id)
    forecast, options = job.forecast, vars(job.settings)
    _count(forecast, run.stored("rollouts", _TOKENS_BY_UNIT))
    forecast.units = len(job.units)
    forecast.ended.update(range(done))
    meter.left = (options.get("max_tokens") or meter.left) - forecast.spent.total()
    run.stopped_by = "--dry-run" if options.get("dry_run") else None
    job.observer.start(len(job.units), done=done, unit=job.unit_name)
    perform = partial(_perform, run.manifest, job.today, is_checked=workers.are_remote)
    ended, first = InOrder[_Result](done), 0

    def tasks_of(numbered: Iterable[tuple[int, Any]]) -> Iterable[Task[Any]]:
        tasks = (job.task(n, unit) for n, unit in numbered if not ended.has(n))
        if workers.are_remote:
            run.flush()  # a lost worker's successor goes on from its rollouts
        return list(tasks) if workers.are_remote else tasks

    for units in job.stages(run):
        left = list(enumerate(units, first))[max(0, done - first) :]
        first += len(units)
        size = job.at_once() if workers.are_remote else first + 1
        groups = [list(group) for _, group in groupby(left, key=lambda unit: unit[0] // size)]
        chunks: list[Callable[[], Any]] = [partial(tasks_of, group) for group in groups]
        for result in workers.stream(perform, chunks):
            output = result.output
            for ready in ended.add(output.units[0], result) if output.is_final else [result]:
                run.add_tables(ready.tables, units=ready.output.units)
            if output.commits:
                run.flush()
            _note(forecast, result)
            job.observer.advance_to(ended.count, forecast.tokens_left)
        run.flush()


def _note(forecast: Forecast, result: _Result) -> None:
    output, rollouts = result.output, result.tables.get("rollouts")
    if rollouts is not None:
        _count(forecast, rollouts.select(["question_index", "sampled_tokens"]).to_pylist())
    if output.expects is not None:
        forecast.guesses[output.units[0]] = output.expects
    if output.is_final:
        forecast.ended.add(output.units[0])


def _count(forecast: Forecast, rollouts: Iterable[dict[str, Any]]) -> None:
    for row in rollouts:
        forecast.spent[row["question_index"]] += row["sampled_tokens"] or 0


def _loaded(job: AnyJob, observer: Observer) -> AnyJob:
    job.observer = observer
    job.load()
    return job


def _perform(
    run: Manifest, today: datetime, job: AnyJob, tasks: Iterable[Task[Any]], *, is_checked: bool
) -> Iterator[_Result]:
    if (
        is_checked
        and not hasattr(job, "run")
        and manifest_of(job, [vars(run)]).run_id != run.run_id
    ):
        raise PtsError("the workers differ in their model, device or dtype; make them alike")
    job.begin(run, today)
    with threads_of(run.threads):
        for output in job.perform(tasks):
            batch = RecordBatch(run.run_id)
            batch.add(*output.records)
            yield _Result(output._replace(records=()), batch.tables())


def threads_of(count: int | None) -> AbstractContextManager[None]:
    """A run that does not use torch has no threads, and never imports it."""
    if count is None:
        return nullcontext()
    from pts.runners.models.loading import using_threads

    return using_threads(count)


def _announcement(run: Manifest, *, is_begun: bool) -> str:
    place = f"{run.device} in {run.dtype}" if run.device and run.dtype else run.hardware
    parts = [
        run.model_id and place and f"{run.model_id} on {place}",
        run.settings.get("prompt_format", "auto") != "auto"
        and f"{run.settings['prompt_format']} prompts",
        run.batch_size and f"batches of {run.batch_size}",
    ]
    about = ", ".join(str(part) for part in parts if part) or run.kind
    return f"{'Resuming' if is_begun else 'Starting'} run {run.run_id[:12]}: {about}."
