"""`pts loop sweep`: a readout per example and loop, and a transition per adjacent pair."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any, Self

import torch

from pts.errors import PtsError
from pts.ingest.tasks import Task
from pts.runners import job
from pts.runners.backend import Run
from pts.runners.job import Description, Job
from pts.runners.looped.language_models import TokenLoops
from pts.runners.looped.loading import load_looped
from pts.runners.looped.protocol import LoopedModel
from pts.runners.looped.scoring import Observation, judged, lens_fields, observe
from pts.runners.looped.settings import SweepSettings, TaskSource, task_fields
from pts.runners.looped.stopping import policy_fires, read_head
from pts.runners.models.loading import current_threads, explain_out_of_memory, hardware_of
from pts.runners.models.text import thinking_opened_by
from pts.runners.observer import Observer
from pts.runners.prompting import Prompter
from pts.schema import loops
from pts.schema.events import LoopEvent
from pts.schema.ids import digest
from pts.schema.inside import LoopLens
from pts.schema.records import Manifest
from pts.store.runs import units_done
from pts.store.warehouse import Warehouse

_MOST_READOUTS_IN_A_BATCH = 20_000
_OF_TRAINING = ("train_max_depth", "train_depths", "controller_depths")


class Sweep(Job[SweepSettings, Sequence[Task]]):
    kind, settings_type, unit_name = "sweep", SweepSettings, "batches"

    def __init__(
        self,
        settings: SweepSettings,
        warehouse: Warehouse,
        observer: Observer,
        source: TaskSource,
        base_run_id: str | None = None,
    ) -> None:
        """`base_run_id` names a sweep of the same tasks by the model without its loop."""
        self._source, self._tasks = source, source.read_for(settings.model, observer.note)
        self._base_run_id = base_run_id
        self._head = read_head(settings.head) if settings.head else []
        deepest = max(task.task_depth for task in self._tasks)
        budget = settings.loops or deepest
        if budget < deepest and settings.stop_policy is None:
            raise PtsError(
                f"--loops {budget} is below the deepest task's {deepest} steps, "
                "so it could not finish"
            )
        super().__init__(settings.model_copy(update={"loops": budget}), warehouse, observer)

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        if Path(values["model"]).exists():  # a checkpoint's revision begins with its base's
            values = values | {"revision": None}
        settings, source = SweepSettings.taken_from(values), TaskSource.of_run(values)
        return cls(settings, warehouse, observer, source, values.get("base_run_id"))

    def load(self) -> None:
        settings = self.settings
        self._loaded = load_looped(settings, loops=settings.loops or 1, seed=settings.seed)
        if settings.stop_policy and not getattr(self._loaded.model, "skips_work", True):
            raise PtsError(
                "this model cannot stop early for real; sweep it, and use replay_stops()"
            )
        self._prompting: dict[str, Any] = {}
        model, is_raw = self._loaded.model, settings.prompt_format == "raw"
        if isinstance(model, TokenLoops):
            model.reads_lens = settings.lens
            if self._source.questions is not None or not is_raw:
                self._prompt_as_a_run_does(model)
        elif not is_raw:
            raise PtsError(f"{settings.model} has no chat template; drop --prompt-format")

    def _prompt_as_a_run_does(self, model: TokenLoops) -> None:
        """In the chat template, or else after any token that the tokenizer begins with."""
        prompter = Prompter.of(model.model, self.settings)
        model.is_chat = prompter.use_chat
        model.encode = lambda prompt: prompter.encode(prompt, today=self.today)
        self._prompting = prompter.identity | {"system_prompt": prompter.system_prompt}
        if mark := thinking_opened_by(model.model.tokenizer, model.encode("?")).strip():
            raise PtsError(
                f"the chat template opens {mark}, so no answer comes next; turn that off, as with "
                "--template-arg enable_thinking=false, or use --prompt-format raw"
            )

    def describe(self, runs: Sequence[Run]) -> Description:
        loaded, model, settings = self._loaded, self._loaded.model, self.settings
        most = max(1, _MOST_READOUTS_IN_A_BATCH // (settings.loops or 1))
        usual = 1 if settings.stop_policy else min(getattr(model, "batch_size", 8), most)
        fields = {
            "source_run_id": self._base_run_id,
            "model_id": loaded.name,
            "model_revision": str(model.revision),
            "device": loaded.device,
            "hardware": loaded.device and hardware_of(loaded.device),
            "dtype": loaded.dtype,
            "threads": current_threads(),
            "batch_size": settings.batch_size or usual,
        }
        trained = {name: getattr(model, name, None) for name in _OF_TRAINING}
        optional = {"head_weights": self._head, "base_run_id": self._base_run_id}
        identity = self._prompting | {name: value for name, value in optional.items() if value}
        own = Description(identity | {"model_source_hash": loaded.source_hash}, fields, trained)
        return own | Description({}, *self._source.describe(self._tasks))

    def run_id(self, identity: dict[str, Any], fields: Mapping[str, Any]) -> str:
        settings = {name: value for name, value in identity.items() if name != "sweep_version"}
        model = (
            fields["model_revision"],
            fields["dtype"],
            (fields["device"] or "").partition(":")[0],
        )
        return digest(self.kind, self.version, settings, fields["data_hash"], *model)

    def resumed(self, manifest: Manifest, earlier: Run) -> Manifest:
        """The batches, and how their logits round, must stay as they began."""
        if not units_done(self.warehouse, manifest.run_id):
            return manifest
        if (manifest.batch_size or 1) < earlier["batch_size"]:
            self.observer.warn(
                "A sweep keeps the batch size it began with. Another --warehouse starts anew."
            )
        return replace(super().resumed(manifest, earlier), batch_size=earlier["batch_size"])

    def begin(self, run: Manifest, started_at: datetime) -> None:
        super().begin(run, started_at)
        size = run.batch_size or 1
        self.units = [self._tasks[n : n + size] for n in range(0, len(self._tasks), size)]

    def work(self, task: job.Task[Sequence[Task]]) -> Iterator[LoopEvent | LoopLens]:
        model = self._loaded.model
        with torch.inference_mode(), explain_out_of_memory("--batch-size"):
            for _, same in groupby(task.unit, key=lambda task: task.answers):
                yield from _events(list(same), model, self.settings, self._head, self.run)


def _events(
    tasks: Sequence[Task],
    model: LoopedModel,
    settings: SweepSettings,
    head: Sequence[float],
    run: Manifest,
) -> Iterator[LoopEvent | LoopLens]:
    answers, has_fired = tasks[0].answers, False
    seen: list[Observation] = []
    started = time.perf_counter()
    outputs = model.loops([task.prompt for task in tasks], answers)
    for output in islice(outputs, settings.loops):
        # Copying the logits waits for the device, so the latency below is synchronised.
        seen.append(observe(output, (len(tasks), len(answers)), seen[-1] if seen else None))
        if settings.lens and not seen[-1].lens:
            raise PtsError("no lens reads this model's layers; drop --lens")
        if has_fired := bool(
            settings.stop_policy and policy_fires(seen, tasks[0].task_depth, settings, head)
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
            for reading in lens_fields(loop, row, task, index) if settings.lens else ():
                yield LoopLens(run_id=run.run_id, example_id=task.example_id, **reading)
        yield from readouts
        yield from (loops.transition(*pair) for pair in pairwise(readouts))
