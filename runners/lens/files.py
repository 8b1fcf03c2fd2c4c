"""A Jacobian lens on disk: a folder with `jlens.npz`, or the reference code's `.pt` file."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
import yaml
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor

from pts.errors import PtsError, first_line
from pts.runners.models.weights import read_tensors
from pts.schema.values import describe
from pts.store.files import replace_file

MATRICES, CONFIG = "jlens.npz", "config.json"
_REFERENCE_SUFFIXES = (".pt", ".pth")
HUB_PATH = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")


class LensConfig(BaseModel):
    """What a lens says of its model. Other keys describe the fit."""

    model_config = ConfigDict(extra="allow")
    model_id: str | None = None
    num_layers: int | None = None
    fingerprint: dict[str, str | list[float]] | None = None


@dataclass(frozen=True)
class JacobianLens:
    matrices: Mapping[int, Tensor]
    """By block, [width, width]. Rows index the last block's coordinates."""
    config: LensConfig

    @cached_property
    def hash(self) -> str:
        sha256 = hashlib.sha256()
        for layer, matrix in sorted(self.matrices.items()):
            sha256.update(f"{layer}:".encode())
            sha256.update(matrix.float().contiguous().numpy().data)
        return f"sha256:{sha256.hexdigest()}"


def save_lens(folder: Path, lens: JacobianLens) -> None:
    """The config goes last, so a folder that has one is whole."""
    arrays: dict[str, Any] = {f"layer_{layer}": m.numpy() for layer, m in lens.matrices.items()}
    with replace_file(folder / MATRICES) as file:
        np.savez(file, **arrays)
    with replace_file(folder / CONFIG) as file:
        file.write(lens.config.model_dump_json(indent=2).encode() + b"\n")


def load_lens(source: str) -> JacobianLens:
    """Read a folder, its `jlens.npz`, a `.pt` file, or any of them at hf://org/repo[@revision]/."""
    try:
        path = _download(source) if source.startswith("hf://") else Path(source).expanduser()
        if not path.exists():
            raise PtsError("there is no such file or folder; `pts fit-jlens` makes one")
        read = _read_reference if path.suffix.lower() in _REFERENCE_SUFFIXES else _read_folder
        matrices, config = read(path)
        if not matrices:
            raise PtsError("it holds no layer")
        for layer, matrix in matrices.items():
            if layer < 0 or not matrix.is_floating_point() or not matrix.isfinite().all():
                raise PtsError(f"its layer {layer} is not a block's matrix of finite numbers")
        return JacobianLens(matrices, LensConfig.model_validate(config))
    except ValidationError as error:
        raise PtsError(
            f"cannot read the lens {source}: in its config, {describe(error)}"
        ) from error
    except Exception as error:  # each file format and the hub client has its own types
        raise PtsError(f"cannot read the lens {source}: {first_line(error)}") from error


def _read_folder(path: Path) -> tuple[dict[int, Tensor], Any]:
    archive = path / MATRICES if path.is_dir() else path
    if not archive.is_file() or archive.suffix.lower() != ".npz":
        raise PtsError(f"it is neither a folder with {MATRICES} nor a .pt file; is its fit done?")
    if not archive.with_name(CONFIG).is_file():
        raise PtsError(f"it has no {CONFIG} to say which model it is for")
    with np.load(archive, allow_pickle=False) as arrays:
        matrices = {
            int(name[1]): torch.from_numpy(arrays[key])
            for key in arrays
            if (name := re.fullmatch(r"layer_(\d+)", key))
        }
    return matrices, json.loads(archive.with_name(CONFIG).read_bytes())


def _read_reference(path: Path) -> tuple[dict[int, Tensor], Any]:
    saved = read_tensors(path)
    if not isinstance(saved, dict) or not isinstance(saved.get("J"), dict):
        raise PtsError("it has no dictionary J of matrices by layer")
    beside = path.with_name("config.yaml")
    described = yaml.safe_load(beside.read_bytes()) if beside.is_file() else None
    name = described.get("hf_model_name") if isinstance(described, dict) else None
    return {int(layer): m.detach() for layer, m in saved["J"].items()}, {"model_id": name}


def _download(source: str) -> Path:
    parts = HUB_PATH.fullmatch(source)
    if parts is None:
        raise PtsError("a hub path is hf://org/repo/file.pt, or hf://org/repo for a lens folder")
    name = PurePosixPath(parts[3] or "")
    is_reference = name.suffix.lower() in _REFERENCE_SUFFIXES
    name = name if is_reference or name.suffix.lower() == ".npz" else name / MATRICES
    path = Path(hf_hub_download(parts[1], str(name), revision=parts[2]))
    with suppress(hub_errors.EntryNotFoundError):
        beside = name.with_name("config.yaml" if is_reference else CONFIG)
        hf_hub_download(parts[1], str(beside), revision=parts[2])
    return path
