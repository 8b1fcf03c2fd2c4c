"""Steering vectors in codelion/pts's files, and as llama.cpp's control vectors."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gguf
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from pts.errors import PtsError, first_line
from pts.runners.backend import Edit
from pts.runners.lens.files import HUB_PATH
from pts.runners.models.loading import LanguageModel
from pts.runners.places import names_same_model
from pts.schema.values import describe
from pts.store.files import explain_write_errors, replace_file

TENSORS, CONFIG, CONTROL_VECTOR = (
    "steering_vectors.safetensors",
    "steering_config.json",
    "control_vector.gguf",
)
_IN_METADATA = "pts_steering_config"
_WITH_ALPHA = re.compile(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


class LayerEntry(BaseModel):
    layer: int = Field(ge=0)
    op: Literal["add", "ablate"] = "add"
    tensor: str
    ref_norm: float | None = None
    """The mean norm of the states that it was built from."""


class VectorConfig(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    format: Literal["pts-steering"] = "pts-steering"
    format_version: Literal["1"] = "1"
    hook: Literal["block_output"] = "block_output"
    base_model: str | None = None
    compatible_models: list[str] = []
    hidden_size: int | None = None
    num_layers: int | None = None
    default_alpha: float = 1.0
    positions: Literal["all"] = "all"
    behavior: str | None = None
    layers: list[LayerEntry] = Field(min_length=1)
    provenance: dict[str, Any] | None = None
    validation: dict[str, Any] | None = None


@dataclass(frozen=True)
class Vector:
    config: VectorConfig
    tensors: Mapping[str, Tensor]
    """Each is [width]."""

    @classmethod
    def adding(
        cls, directions: Mapping[int, tuple[Tensor, float]], config: Any, **fields: Any
    ) -> "Vector":
        """`directions` has each layer's vector and `ref_norm`, and `config` is the model's."""
        tensors = {
            f"layers.{layer}.add": own.float().cpu() for layer, (own, _) in directions.items()
        }
        layers = [
            LayerEntry(layer=n, tensor=f"layers.{n}.add", ref_norm=norm)
            for n, (_, norm) in directions.items()
        ]
        sizes = {
            "hidden_size": len(next(iter(tensors.values()))),
            "num_layers": config["num_layers"],
        }
        return cls(
            VectorConfig(base_model=config["model_id"], layers=layers, **sizes, **fields), tensors
        )


def save_vector(folder: Path, vector: Vector, model_type: str, warn: Callable[[str], None]) -> None:
    """The folder also gets a control vector, where llama.cpp can apply the same."""
    config = vector.config.model_dump_json(indent=2)
    tensors = {name: tensor.contiguous() for name, tensor in vector.tensors.items()}
    for name, content in (
        (TENSORS, safetensors.torch.save(tensors, {_IN_METADATA: config})),
        (CONFIG, f"{config}\n".encode()),
    ):
        with replace_file(folder / name) as file:
            file.write(content)
    try:
        write_control_vector(folder / CONTROL_VECTOR, edit_of([(vector, None)]), model_type)
    except UnservableError as error:
        (folder / CONTROL_VECTOR).unlink(missing_ok=True)
        warn(f"{folder} has no {CONTROL_VECTOR}: {error}.")


class UnservableError(PtsError):
    pass


def write_control_vector(path: Path, edit: Edit, model_type: str) -> None:
    """llama.cpp adds `direction.L` to the output of block L, at every position."""
    if edit.ablates or 0 in edit.adds:
        raise UnservableError("llama.cpp can neither ablate a direction nor steer block 0")
    with explain_write_errors(path):
        writer = gguf.GGUFWriter(path, "controlvector")
        writer.add_string("controlvector.model_hint", model_type)
        writer.add_uint32("controlvector.layer_count", len(edit.adds))
        for layer, vector in sorted(edit.adds.items()):
            writer.add_tensor(f"direction.{layer}", vector.float().cpu().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def load_vector(given: str) -> tuple[Vector, float | None]:
    """Read `path[:alpha]`: a folder, a .safetensors file, a .gguf file, or one at hf://org/repo/."""
    parts = _WITH_ALPHA.fullmatch(given)
    source, alpha = (parts[1], float(parts[2])) if parts else (given, None)
    try:
        path = _download(source) if source.startswith("hf://") else Path(source).expanduser()
        path = path / TENSORS if path.is_dir() else path
        if not path.is_file():
            raise PtsError(f"there is no file {path}; `pts build-vector` makes one")
        vector = _read_gguf(path) if path.suffix.lower() == ".gguf" else _read_safetensors(path)
        for entry in vector.config.layers:
            own = vector.tensors.get(entry.tensor)
            if own is None or own.ndim != 1 or not own.isfinite().all():
                raise PtsError(f"its {entry.tensor} is not a vector of finite numbers")
    except ValidationError as error:
        raise PtsError(
            f"cannot read the vector {source}: in its config, {describe(error)}"
        ) from error
    except Exception as error:  # each file format and the hub client has its own types
        raise PtsError(f"cannot read the vector {source}: {first_line(error)}") from error
    return vector, alpha


def check_fits(vector: Vector, model: LanguageModel, width: int, depth: int) -> str | None:
    """Refuse a vector of another shape. Return a warning if it names another model."""
    config = vector.config
    if widths := {len(vector.tensors[entry.tensor]) for entry in config.layers} - {width}:
        raise PtsError(
            f"the vector's width is {min(widths)}, and that of {model.model_id} is {width}"
        )
    if config.num_layers not in (None, depth) or max(e.layer for e in config.layers) >= depth:
        raise PtsError(
            f"the vector is for another number of blocks than the {depth} of {model.model_id}"
        )
    if any(
        names_same_model(n, model.model_id) for n in (config.base_model, *config.compatible_models)
    ):
        return None
    return f"The vector was built for {config.base_model}, not {model.model_id}."


def edit_of(stack: Sequence[tuple[Vector, float | None]]) -> Edit:
    """A layer's ablations are made orthonormal together, and its additions are summed."""
    adds: dict[int, Tensor] = {}
    removed: dict[int, list[Tensor]] = {}
    for vector, alpha in stack:
        for entry in vector.config.layers:
            own = vector.tensors[entry.tensor].float()
            if entry.op == "ablate":
                removed.setdefault(entry.layer, []).append(
                    torch.nn.functional.normalize(own, dim=0)
                )
            else:
                scale = vector.config.default_alpha if alpha is None else alpha
                adds[entry.layer] = adds.get(entry.layer, 0) + scale * own
    ablates = {}
    for layer, directions in removed.items():
        _, sizes, basis = torch.linalg.svd(torch.stack(directions), full_matrices=False)
        ablates[layer] = basis[sizes > 1e-4]
    return Edit(adds, ablates)


def _read_safetensors(path: Path) -> Vector:
    with safetensors.safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get(_IN_METADATA)
    beside = path.with_name(CONFIG)
    if path.name == TENSORS and beside.is_file():
        stored = beside.read_text(encoding="utf-8-sig")
    if stored is None:
        raise PtsError(f"it has no {CONFIG}, beside it or in its metadata")
    return Vector(
        VectorConfig.model_validate(json.loads(stored)), safetensors.torch.load_file(path)
    )


def _read_gguf(path: Path) -> Vector:
    tensors = {own.name: torch.tensor(own.data) for own in gguf.GGUFReader(path).tensors}
    if not all(re.fullmatch(r"direction\.\d+", name) for name in tensors):
        raise PtsError("it is no control vector")
    layers = [LayerEntry(layer=int(name.partition(".")[2]), tensor=name) for name in tensors]
    return Vector(VectorConfig(layers=layers), tensors)


def _download(source: str) -> Path:
    if (parts := HUB_PATH.fullmatch(source)) is None:
        raise PtsError("a hub path is hf://org/repo, with any folder or file after it")
    name = (parts[3] or "").strip("/")
    name = name if name.endswith((".safetensors", ".gguf")) else f"{name}/{TENSORS}".lstrip("/")
    return Path(hf_hub_download(parts[1], name, revision=parts[2]))
