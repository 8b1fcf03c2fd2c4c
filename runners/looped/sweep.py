"""`pts loop sweep`: a readout per example and loop, and a transition per adjacent pair."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice, pairwise
from typing import Any

import torch

from pts.errors import PtsError
from pts.ingest.tasks import Task
from pts.runners.checkpoints.record import check_data
from pts.runners.looped.loading import Loaded, load_looped
from pts.runners.looped.scoring import Observation, judged, observe, policy_fires
from pts.runners.looped.settings import LoopModelChoice, SweepSettings, TaskSource
from pts.runners.models.loading import (
    current_threads,
    explain_out_of_memory,
    hardware_of,
    using_threads,
)
from pts.runners.observer import Observer
from pts.runners.pools.pool import Emit, Pool, Recipe, W, open_pool
from pts.runners.settings import Execution
from pts.schema import loops
from pts.schema.events import LoopEvent
from pts.schema.ids import digest
from pts.schema.records import Manifest
from pts.store.provenance import provenance
from pts.store.run_writer import RunWriter
from pts.store.runs import earlier_attempt, is_complete
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

SWEEP_VERSION = 1
"""Raise this with any change that alters a sweep's or a baseline's results."""

_MOST_READOUTS_IN_A_BATCH = 20_000


def sweep(
    source: TaskSource,
    choice: LoopModelChoice,
    settings: SweepSettings,
    warehouse: Warehouse,
    observer: Observer,
    execution: Execution | None = None,
) -> str:
    """Run the sweep, or resume it, or find it complete. Return the run's id."""
    tasks = read_checked(source, choice.model)
    deepest = max(task.task_depth for task in tasks)
    budget = settings.loops or deepest
    if budget < deepest and settings.stop_policy is None:
        raise PtsError(
            f"--loops {budget} is below the deepest task's {deepest} steps, so it could not finish"
        )
    settings = settings.model_copy(update={"loops": budget})
    recipe = Recipe(
        lambda _: load_looped(choice, loops=budget, seed=settings.seed),
        lambda loaded: (loaded.model.revision, loaded.source_hash, loaded.device, loaded.dtype),
        choice.device,
    )

    def measure(loaded: Loaded, batch: Sequence[Task], run: Manifest) -> Iterator[LoopEvent]:
        for _, same in groupby(batch, key=lambda task: task.answers):
            yield from _events(list(same), loaded, settings, run)

    with open_pool(execution, recipe, observer) as pool:
        manifest = pool.call(partial(_describe, source, tasks, choice, settings))
        manifest = replace(manifest, command=provenance()["command"])
        return run_over_tasks(tasks, manifest, pool, measure, warehouse, observer)


def _describe(
    source: TaskSource,
    tasks: Sequence[Task],
    choice: LoopModelChoice,
    settings: SweepSettings,
    loaded: Loaded,
) -> Manifest:
    model, budget = loaded.model, settings.loops or 1
    if settings.stop_policy and not getattr(model, "skips_work", True):
        raise PtsError("this model cannot stop early for real; sweep it, and use replay_stops()")
    usual = min(getattr(model, "batch_size", 8), max(1, _MOST_READOUTS_IN_A_BATCH // budget))
    manifest = task_manifest(
        "sweep",
        source,
        tasks,
        settings.model_dump(exclude={"batch_size"}) | {"model_source_hash": loaded.source_hash},
        model_id=loaded.name,
        model_revision=str(model.revision),
        seed=settings.seed,
        device=loaded.device,
        dtype=loaded.dtype,
        batch_size=1 if settings.stop_policy else settings.batch_size or usual,
    )
    manifest.settings.update(
        choice.model_dump(include={"model", "revision", "loop_layers", "mode"}),
        **{name: getattr(model, name, None) for name in ("train_max_depth", "train_depths")},
    )
    return manifest


def read_checked(source: TaskSource, model: str) -> list[Task]:
    check_data(model, source.name)
    return source.read()


def task_manifest(
    kind: str, source: TaskSource, tasks: Sequence[Task], settings: dict[str, Any], **fields: Any
) -> Manifest:
    data_hash = digest([task.model_dump() for task in tasks])
    device_type = (fields["device"] or "").partition(":")[0]
    identity = (settings, data_hash, fields["model_revision"], fields["dtype"], device_type)
    return Manifest(
        run_id=digest(kind, SWEEP_VERSION, *identity),
        kind=kind,
        dataset_id=source.name,
        data_hash=data_hash,
        hardware=fields["device"] and hardware_of(fields["device"]),
        threads=current_threads(),
        settings=settings | {"sweep_version": SWEEP_VERSION, "tasks": source.model_dump()},
        **fields,
        **provenance(),
    )


def run_over_tasks(
    tasks: Sequence[Task],
    manifest: Manifest,
    pool: Pool[W],
    measure: Callable[[W, Sequence[Task], Manifest], Iterable[LoopEvent]],
    warehouse: Warehouse,
    observer: Observer,
) -> str:
    """Append the events of each fixed slice of `tasks` that the run does not hold yet."""
    run_id = manifest.run_id
    if is_complete(warehouse, run_id, observer.note):
        return run_id
    earlier = earlier_attempt(warehouse, run_id)
    if is_begun := bool(_slices_done(warehouse, run_id)):
        if (manifest.batch_size or 1) < earlier["batch_size"]:
            observer.warn(
                "A sweep keeps the batch size it began with. Another --warehouse starts anew."
            )
        # The slices, and how their logits round, must stay as they began.
        kept = ("batch_size", "threads", "model_id", "dataset_id")
        manifest = replace(manifest, **{name: earlier[name] for name in kept})
    size = manifest.batch_size or 1
    observer.note(
        f"{'Resuming' if is_begun else 'Starting'} run {run_id[:12]}: "
        f"{manifest.model_id} on {len(tasks):,} tasks, in batches of {size}."
    )

    def fill(worker: W, batch: Sequence[Task], _: Observer, emit: Emit) -> None:
        with (
            using_threads(manifest.threads),
            torch.inference_mode(),
            explain_out_of_memory("--batch-size"),
        ):
            events = list(measure(worker, batch, manifest))
        emit(*events)

    with RunWriter(Writer(warehouse), manifest) as run:
        done = _slices_done(warehouse, run_id)
        observer.start(len(tasks), done=min(done * size, len(tasks)), unit="tasks")
        starts = range(done * size, len(tasks), size)
        for number in pool.fill(run, fill, ((n // size, tasks[n : n + size]) for n in starts)):
            observer.advance_to(min((number + 1) * size, len(tasks)))
    return run_id


def _slices_done(warehouse: Warehouse, run_id: str) -> int:
    own = (segment for segment in warehouse.segments() if segment.run_id == run_id)
    return max((segment.units[1] + 1 for segment in own if segment.units), default=0)


def task_fields(task: Task, run: Manifest) -> dict[str, Any]:
    names = {"example_id", "cluster_id", "split", "family", "seed", "task_depth", "initial_state"}
    return task.model_dump(include=names) | {
        "model_id": run.model_id,
        "dataset_id": run.dataset_id,
        "condition": run.settings.get("condition"),
        "query": task.prompt,
    }


def _events(
    tasks: Sequence[Task], loaded: Loaded, settings: SweepSettings, run: Manifest
) -> Iterator[LoopEvent]:
    answers, has_fired = tasks[0].answers, False
    seen: list[Observation] = []
    started = time.perf_counter()
    outputs = loaded.model.loops([task.prompt for task in tasks], answers)
    for output in islice(outputs, settings.loops):
        # Copying the logits waits for the device, so the latency below is synchronised.
        seen.append(observe(output, (len(tasks), len(answers)), seen[-1] if seen else None))
        if has_fired := bool(
            settings.stop_policy and policy_fires(seen, tasks[0].task_depth, settings)
        ):
            break
    latency = time.perf_counter() - started
    if len(seen) != settings.loops and not has_fired:
        raise PtsError(f"the model gave {len(seen)} loops, not {settings.loops}; lower --loops")
    for row, task in enumerate(tasks):
        shared = task_fields(task, run) | {"settled_from_loop": task.settled_from_loop}
        readouts = []
        for index, loop in enumerate(seen, start=1):
            fields = shared | judged(loop, row, task, index)
            if settings.stop_policy:
                is_last = index == len(seen)
                fields["stopped"] = is_last and has_fired
                fields["latency_seconds"] = latency if is_last else None
            readouts.append(loops.readout(run.run_id, loop_index=index, **fields))
        yield from readouts
        yield from (loops.transition(*pair) for pair in pairwise(readouts))
