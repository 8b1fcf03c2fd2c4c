"""Stores a fit's answers: a readout for each read, and a transition between two."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

from pts.ingest.ruletaker import Statement, World
from pts.ingest.tasks import Task
from pts.runners import job
from pts.runners.backend import Run
from pts.runners.fields import Settings
from pts.runners.job import Description, Job
from pts.runners.looped.protocol import LoopOutput
from pts.runners.looped.scoring import judged, observe
from pts.runners.models.loading import hardware_of
from pts.runners.observer import Observer
from pts.runners.studies.fits import Fit, Kind
from pts.runners.studies.models import Model, Prompt, Texts
from pts.runners.studies.shortcuts import NOT, WordCounts, is_negated
from pts.schema import loops
from pts.schema.events import LoopEvent
from pts.schema.ids import digest
from pts.schema.records import Manifest
from pts.store.runs import earlier_attempt
from pts.store.warehouse import Warehouse

_ANSWERS = ("false", "true")

Answerer = Callable[[Sequence[Prompt]], Any]
"""Gives logits of the shape [reads, prompts, 2], or a list of bare answers."""


def model_answerer(model: Model, texts: Texts) -> Answerer:
    return torch.inference_mode()(
        lambda prompts: model.eval()(texts.rows(prompts), every_read=True)
    )


def fixed_rule(prompts: Sequence[Prompt]) -> list[str]:
    return [_ANSWERS[not is_negated(prompt.question)] for prompt in prompts]


def fitted_rule(training: Sequence[World]) -> Answerer:
    counts = WordCounts.of(question for world in training for question in world.questions)
    chances = [counts.chance_of_true(NOT, has_word) for has_word in (False, True)]
    logits = torch.tensor([[math.log(1 - p), math.log(p)] for p in chances], dtype=torch.float64)
    return lambda prompts: logits[[int(is_negated(prompt.question)) for prompt in prompts]][None]


def is_stored(fit: Fit, kind: Kind, warehouse: Warehouse) -> bool:
    return earlier_attempt(warehouse, fit.run_id(kind)).get("status") == "complete"


class Scoring(Job[Settings, tuple[str, Sequence[tuple[World, Statement]]]]):
    settings_type, repeats = Settings, True

    def __init__(self, fit: Fit, kind: Kind, answerer: Answerer, warehouse: Warehouse) -> None:
        super().__init__(Settings(), warehouse, Observer())
        self._fit, self._kind, self.kind, self._answerer = fit, kind, kind, answerer
        size, self.units = fit.study.plan.encoder.batch_size, []
        for part in fit.parts(kind):
            asked = [(world, q) for world in fit.study.parts[part] for q in world.questions]
            self.units += [(part, asked[n : n + size]) for n in range(0, len(asked), size)]

    def describe(self, runs: Sequence[Run]) -> Description:
        fit, study, device = self._fit, self._fit.study, self._fit.record.get("device")
        fields = {
            "source_run_id": fit.run_id("fit") if self.kind == "fit_checks" else None,
            "model_id": fit.condition if fit.seed is None else f"{fit.condition}-{fit.seed}",
            "model_revision": fit.record["sha256"] and f"sha256:{fit.record['sha256']}",
            "dataset_id": str(study.path),
            "data_hash": study.frozen.study_id,
            "seed": fit.seed,
            "device": device,
            "hardware": device and hardware_of(device),
            "dtype": device and "float32",
            "batch_size": study.plan.encoder.batch_size,
            "threads": study.plan.threads,
        }
        notes = {
            "study_id": study.frozen.study_id,
            "frozen_at": study.frozen.created_at,
            "frozen_code": digest(study.frozen.code),
            "warnings": study.frozen.warnings,
            "condition": fit.condition,
            "fit": fit.record,
            "plan": study.plan.model_dump(mode="json"),
        }
        return Description({}, fields, notes)

    def run_id(self, identity: dict[str, Any], fields: Mapping[str, Any]) -> str:
        return self._fit.run_id(self._kind)

    def work(self, task: job.Task[Any]) -> Iterator[LoopEvent]:
        part, batch = task.unit
        answers = self._answerer([Prompt(world.context, q.text) for world, q in batch])
        return _events(self.run, part, batch, answers)


def _events(
    run: Manifest, part: str, batch: Sequence[tuple[World, Statement]], answers: Any
) -> Iterator[LoopEvent]:
    is_bare = isinstance(answers, list)
    reads = [] if is_bare else [observe(LoopOutput(x), (len(batch), 2), None) for x in answers]
    for row, (world, question) in enumerate(batch):
        target = _ANSWERS[question.label]
        task = Task.model_construct(answers=_ANSWERS, final_target=target)  # type: ignore[call-arg]
        measured = [judged(read, row, task, 1) for read in reads] or [
            {"prediction": answers[row], "final_correct": answers[row] == target}
        ]
        shared = {
            "model_id": run.model_id,
            "dataset_id": run.dataset_id,
            "condition": run.settings["condition"],
            "split": part,
            "family": "negated" if is_negated(question.text) else "plain",
            "example_id": f"{part}/{question.id}",
            "cluster_id": world.id if run.kind == "fit_checks" else world.fingerprint,
            "context": world.context,
            "query": question.text,
            "task_depth": question.depth,
            "settled_from_loop": 1,
            "final_target": target,
        }
        readouts = [
            loops.readout(run.run_id, loop_index=n, is_output=n == len(measured), **shared | fields)
            for n, fields in enumerate(measured, start=1)
        ]
        yield from readouts
        yield from (loops.transition(*pair) for pair in pairwise(readouts))
