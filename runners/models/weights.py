"""Puts a standalone weights file into a model that was built from its base."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pts.errors import PtsError, brief

_WRAPPERS = ("module.", "_orig_mod.", "module.")  # of DistributedDataParallel and torch.compile


def load_weights(module: Any, shards: Sequence[Path], base: str) -> None:
    """Every tensor must be given, and none other. Of tensors that the base ties, one is enough."""
    given = {name: tensor for path in shards for name, tensor in _read(path).items()}
    own, path = module.state_dict(), shards[0] if len(shards) == 1 else shards[0].parent
    ties: dict[int, list[str]] = {}
    for name, tensor in own.items():
        ties.setdefault(tensor.data_ptr(), []).append(name)
    present = [[name for name in names if name in given] for names in ties.values()]
    problems = {
        "missing": [
            names[0] for names, held in zip(ties.values(), present, strict=True) if not held
        ],
        "extra": sorted(n for n in given.keys() - own.keys() if not _is_retired(module, n)),
        "of another shape": [n for n in own if n in given and given[n].shape != own[n].shape],
        "tied in the base but different here": [
            name for held in present for name in held[1:] if not given[name].equal(given[held[0]])
        ],
    }
    found = [
        f"{len(names)} {kind}, such as {names[0]}" for kind, names in problems.items() if names
    ]
    if found:
        raise PtsError(f"the tensors of {path} do not fit {base}: {'; '.join(found)}")
    module.load_state_dict(given, strict=False)


def _is_retired(module: Any, name: str) -> bool:
    """Older files hold buffers, such as attention masks, that the architecture now computes."""
    parts = (module, getattr(module, "base_model", None))
    lists = (getattr(part, "_keys_to_ignore_on_load_unexpected", None) or () for part in parts)
    return any(re.search(pattern, name) for patterns in lists for pattern in patterns)


def read_tensors(path: Path) -> Any:
    """Read a safetensors or torch file. No code in it runs."""
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise PtsError(f"cannot load {path}: there is no such file") from error
    except Exception as error:  # torch's own message advises loading it unsafely
        raise PtsError(f"cannot load {path}: it is not a whole file of plain tensors") from error


def _read(path: Path) -> dict[str, Tensor]:
    saved = read_tensors(path)
    if not _holds_tensors(saved):
        keys = [k for k in saved if _holds_tensors(saved[k])] if isinstance(saved, Mapping) else []
        if len(keys) != 1:
            held = f"several sets of weights, {brief(keys)}" if keys else "no set of named weights"
            raise PtsError(f"{path} holds {held}; save the one to evaluate by itself")
        saved = saved[keys[0]]
    for prefix in _WRAPPERS:
        if all(name.startswith(prefix) for name in saved):
            saved = {name.removeprefix(prefix): tensor for name, tensor in saved.items()}
    return dict(saved)


def _holds_tensors(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return bool(items) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in items)
