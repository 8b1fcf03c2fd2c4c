"""`pts study prepare` and `train`. Each keeps what is finished, and makes the rest."""

import time
from collections.abc import Callable
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pts.runners.driver import run_job
from pts.runners.models.loading import explain_out_of_memory, resolve_device, using_threads
from pts.runners.observer import Observer
from pts.runners.studies import evaluation, training
from pts.runners.studies.fits import KINDS, Fit, find_fits, label_of, scored_parts
from pts.runners.studies.folder import RECORD, TENSORS, Study, write_sealed
from pts.runners.studies.models import Model, Texts, prompts_of
from pts.runners.studies.plan import SHIFT, TRAIN
from pts.runners.studies.shortcuts import FIXED
from pts.store.files import file_hash, new_folder, replace_file
from pts.store.warehouse import Warehouse

_SMALLER = "batch_size in a new plan"


class Stages:
    def __init__(self, study: Study, observer: Observer) -> None:
        self._study, self._plan, self._observer = study, study.plan, observer

    def prepare(self, device_name: str | None) -> None:
        study, size = self._study, self._plan.encoder.batch_size
        if study.features_folder.exists():
            study.features_record()
            self._observer.note("The features are already prepared.")
            return
        device, encoder = resolve_device(device_name), self._texts.load_encoder()
        encoder.module.to(device)
        encodings, started, means = self._texts.tokenize(encoder), time.perf_counter(), []
        self._observer.start(len(encodings), unit="texts")
        with using_threads(self._plan.threads), torch.no_grad(), explain_out_of_memory(_SMALLER):
            for start in range(0, len(encodings), size):
                means.append(encoder.pool(encodings[start : start + size]).cpu())
                self._observer.advance_to(min(start + size, len(encodings)))
        features = torch.cat(means)
        if self._plan.encoder.inputs == "sentences":
            features = torch.nn.functional.normalize(features, dim=-1)
        record = {
            "origin": study.frozen.study_id,
            "device": str(device),
            "texts": len(encodings),
            "longest_tokens": max(len(encoding["input_ids"]) for encoding in encodings),
            "encoding_seconds": time.perf_counter() - started,
        }
        _publish(study.features_folder, {"features": features}, record)

    def train(self, device_name: str | None, warehouse: Warehouse) -> None:
        fits, device = list(find_fits(self._study)), resolve_device(device_name)
        is_done = [
            fit is not None and all(evaluation.is_stored(fit, kind, warehouse) for kind in KINDS)
            for _, _, fit in fits
        ]
        done = sum(is_done)
        self._observer.start(len(fits), done=done, unit="fits")
        for (condition, seed, fit), is_kept in zip(fits, is_done, strict=True):
            if is_kept:
                continue
            self._observer.note(f"{'Scoring' if fit else 'Fitting'} {label_of(condition, seed)}.")
            with using_threads(self._plan.threads), explain_out_of_memory(_SMALLER):
                fit = fit or self._fit(condition, seed or 0, device, done)
                answerer = self.answerer(fit)
                for kind in (k for k in KINDS if not evaluation.is_stored(fit, k, warehouse)):
                    run_job(evaluation.Scoring(fit, kind, answerer, warehouse))
            self._observer.advance_to(done := done + 1)

    def answerer(self, fit: Fit) -> evaluation.Answerer:
        """The weights are read back, so that the stored answers are those of the stored file."""
        if fit.seed is None:
            fitted = evaluation.fitted_rule(self._study.parts[TRAIN])
            return evaluation.fixed_rule if fit.condition == FIXED else fitted
        model = self._model(fit.condition, fit.seed, resolve_device(fit.record["device"]))
        if self._plan.conditions[fit.condition].fine_tuning:
            model.thaw()
        file = self._study.fit_folder(fit.condition, fit.seed) / TENSORS
        model.load_state_dict(safetensors.torch.load_file(file))
        return evaluation.model_answerer(model, self._texts)

    def _fit(self, condition: str, seed: int, device: torch.device, done: int) -> Fit:
        study, model = self._study, self._model(condition, seed, device)
        rows, fine_tuning = self._rows(TRAIN), self._plan.conditions[condition].fine_tuning
        labels = torch.tensor([int(q.label) for w in study.parts[TRAIN] for q in w.questions])
        updates = [training.updates_of(r, len(rows)) for r in (self._plan.training, fine_tuning)]

        def stepper(total: int) -> Callable[[], None]:
            steps = count()
            return lambda: self._observer.advance_to(done + next(steps) / total)

        started = time.perf_counter()
        step = (lambda: None) if fine_tuning else stepper(updates[0])
        active = training.train(model, rows, labels, self._plan.training, seed, step)
        if fine_tuning:
            model.thaw()
            active = training.train(model, rows, labels, fine_tuning, seed, stepper(updates[1]))
        record = {
            "origin": study.fit_origin(condition, seed, study.features_record()["sha256"]),
            "device": str(device),
            "train_seconds": time.perf_counter() - started,
            "updates": sum(updates),
            "active_parameters": active,
            "macs": {part: model.head_macs(self._rows(part)) for part in scored_parts(study)},
            **training.latency(model, self._rows(SHIFT)),
        }
        record = _publish(study.fit_folder(condition, seed), model.state_dict(), record)
        return Fit(study, condition, seed, record)

    def _model(self, condition: str, seed: int, device: torch.device) -> Model:
        features = safetensors.torch.load_file(self._study.features_folder / TENSORS)["features"]
        return Model(self._plan.conditions[condition], self._texts, features.to(device), seed)

    def _rows(self, part: str) -> Tensor:
        return self._texts.rows(prompts_of(self._study.parts[part]))

    @cached_property
    def _texts(self) -> Texts:
        prompts = [prompt for worlds in self._study.parts.values() for prompt in prompts_of(worlds)]
        return Texts(prompts, self._plan.encoder)


def _publish(target: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> dict[str, Any]:
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with new_folder(target) as folder:
        with replace_file(folder / TENSORS) as file:
            file.write(safetensors.torch.save(copies))
        record = record | {"sha256": file_hash(folder / TENSORS)}
        write_sealed(folder / RECORD, record)
    return record
