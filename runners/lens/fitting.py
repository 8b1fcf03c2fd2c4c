"""`pts fit-jlens`: the mean of each calibration text's Jacobian, saved after every text."""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pts.errors import PtsError
from pts.ingest.texts import read_texts
from pts.runners.job_settings import FitSettings
from pts.runners.lens.files import CONFIG, MATRICES, JacobianLens, LensConfig, save_lens
from pts.runners.lens.fingerprint import fingerprint
from pts.runners.lens.jacobian import SHORTEST_TEXT, SKIPPED_POSITIONS, text_jacobians
from pts.runners.lens.readout import chosen_layers
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, explain_out_of_memory, load_model
from pts.runners.observer import Observer
from pts.runners.workers.interface import InOrder, Workers
from pts.runners.workers.opening import open_workers
from pts.schema.ids import digest
from pts.store.files import explain_write_errors, replace_file
from pts.store.provenance import provenance

FIT_VERSION = 1
DEFAULT_CALIBRATION = "codelion/optillmbench"
_PARTIAL = "partial.safetensors"


def fit_lens(settings: FitSettings, folder: Path, observer: Observer) -> None:
    """Fit the lens, or resume its fit, or find it done."""
    if settings.seq_len < SHORTEST_TEXT:
        raise PtsError(
            f"--seq-len must be at least {SHORTEST_TEXT}: the lens leaves out the first "
            f"{SKIPPED_POSITIONS} positions and the last"
        )
    source = settings.calibration_file or settings.calibration_dataset or DEFAULT_CALIBRATION
    if settings.calibration_file and not Path(source).is_file():
        raise PtsError(f"there is no file {source}")
    if not (settings.calibration_file or settings.calibration_dataset):
        observer.note(f"No --calibration-file or --calibration-dataset given: using {source}.")
    texts, column = read_texts(
        source, config=settings.config, split=settings.split, text_key=settings.text_key
    )
    with open_workers(settings, lambda _: _load(settings), observer) as pool:
        sequences = pool.call(lambda model: _sequences(model, texts, settings))
        if not sequences:
            raise PtsError(f"no text of {source} has the {SHORTEST_TEXT} tokens that a fit needs")
        observer.note(
            f"Calibration: {len(sequences):,} of {len(texts):,} texts of {source}"
            + (f", from {column!r}" if column else "")
            + f", with {sum(map(len, sequences)):,} tokens."
            + f" Those under {SHORTEST_TEXT} are not used."
        )
        fit_sequences(pool, sequences, settings, folder, observer, source=source)


def fit_sequences(
    pool: Workers[LanguageModel],
    sequences: Sequence[Sequence[int]],
    settings: FitSettings,
    folder: Path,
    observer: Observer,
    *,
    source: str,
) -> None:
    config, device = pool.call(lambda model: (_describe(model, settings), str(model.device)))
    name, layers, width = config["model_id"], config["layers"], config["d_model"]
    fit_id = digest(FIT_VERSION, config["fingerprint"]["float32"], sequences, layers)
    if _is_done(folder, fit_id):
        observer.note(f"{folder} already holds this lens, so there is nothing to add.")
        return
    done, total = _progress(folder, fit_id) or (0, torch.zeros(len(layers), width, width))
    observer.note(
        f"{'Resuming' if done else 'Starting'} the fit of {name} on {device} in float32, "
        f"at layers {', '.join(map(str, layers))}."
    )
    _save_progress(folder, fit_id, done, total)  # a folder that cannot be written costs no work
    observer.start(len(sequences), done=done, unit="texts")
    shown, ended = Observer() if pool.are_remote else observer, InOrder[Tensor](done)
    texts = [partial(tuple, text) for text in list(enumerate(sequences))[done:]]
    found = pool.stream(partial(_jacobians, config, settings, shown), texts)
    results = (jacobians for numbered in found for jacobians in ended.add(*numbered))
    for count, jacobians in enumerate(results, start=done + 1):
        total += jacobians
        if not total.isfinite().all():
            raise PtsError(f"the Jacobian of {name} is not finite on text {count}")
        _save_progress(folder, fit_id, count, total)
        observer.advance_to(count)
    config |= {
        "num_sequences": len(sequences),
        "calibration": source,
        "calibration_hash": digest(sequences),
        "fit_id": fit_id,
    }
    matrices = dict(zip(layers, total / len(sequences), strict=True))
    save_lens(folder, JacobianLens(matrices, LensConfig.model_validate(config)))
    with explain_write_errors(folder):
        (folder / _PARTIAL).unlink(missing_ok=True)


def _load(settings: FitSettings) -> LanguageModel:
    source: dict[str, Any] = settings.model_dump(
        include={"revision", "device", "trust_remote_code"}
    )
    model = load_model(settings.model, dtype="float32", **source)
    model.module.requires_grad_(False)
    return model


def _describe(model: LanguageModel, settings: FitSettings) -> dict[str, Any]:
    model.refuse_train_mode()
    anatomy = Anatomy(model)
    return {
        "model_id": model.model_id,
        "model_revision": model.revision,
        "d_model": anatomy.width,
        "num_layers": anatomy.num_layers,
        "layers": chosen_layers(model, anatomy, settings, most=settings.max_layers),
        "seq_len": settings.seq_len,
        "method": "averaged_jacobian",
        "estimator": "sum_over_later_positions",
        "skipped_positions": SKIPPED_POSITIONS,
        "fingerprint": fingerprint(model),
        "packages": provenance()["packages"],
    }


def _jacobians(
    config: dict[str, Any],
    settings: FitSettings,
    observer: Observer,
    model: LanguageModel,
    text: Any,
) -> Iterator[tuple[int, Tensor]]:
    if model.revision != config["model_revision"]:
        raise PtsError("the workers differ in their model; make them alike")
    number, token_ids = text
    with explain_out_of_memory("--basis-chunk or --seq-len"):
        jacobians = text_jacobians(
            Anatomy(model),
            torch.tensor(token_ids, device=model.device),
            config["layers"],
            batch_size=settings.basis_chunk,
            on_progress=lambda share: observer.advance_to(number + share),
        )
    yield number, jacobians


def _sequences(
    model: LanguageModel, texts: Sequence[str], settings: FitSettings
) -> list[list[int]]:
    """Return the opening tokens of a seeded sample of the texts that are long enough."""
    if model.context_window is not None and settings.seq_len > model.context_window:
        raise PtsError(f"--seq-len is past the model's context window of {model.context_window}")
    shuffled = random.Random(settings.seed).sample(texts, len(texts))
    encoded = (model.tokenizer(t, verbose=False)["input_ids"][: settings.seq_len] for t in shuffled)
    return list(islice((i for i in encoded if len(i) >= SHORTEST_TEXT), settings.num_sequences))


def _is_done(folder: Path, fit_id: str) -> bool:
    """Runs name their lens by its hash, so a folder that holds anything else is refused."""
    if not (folder / CONFIG).exists():
        if (folder / MATRICES).exists() and not (folder / _PARTIAL).exists():
            raise _occupied(folder)
        return False
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / CONFIG).read_bytes())["fit_id"] == fit_id:
            return (folder / MATRICES).exists()
    raise _occupied(folder)


def _progress(folder: Path, fit_id: str) -> tuple[int, Tensor] | None:
    """Return how many texts an earlier attempt finished, and the sum of their Jacobians."""
    if not (folder / _PARTIAL).exists():
        return None
    with suppress(OSError, safetensors.SafetensorError, KeyError):
        saved = safetensors.torch.load((folder / _PARTIAL).read_bytes())
        return int(saved["done"]), saved[fit_id]
    raise _occupied(folder)


def _save_progress(folder: Path, fit_id: str, done: int, total: Tensor) -> None:
    with replace_file(folder / _PARTIAL) as file:
        file.write(safetensors.torch.save({"done": torch.tensor(done), fit_id: total}))


def _occupied(folder: Path) -> PtsError:
    return PtsError(
        f"{folder} holds a model, another lens or part of another fit; "
        "name another --output-path, or delete it"
    )
