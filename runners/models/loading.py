"""Loads a causal language model onto a device, and names exactly which one it is."""

import hashlib
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from pts.errors import PtsError, brief
from pts.runners.checkpoints.layout import is_weights_file
from pts.runners.checkpoints.record import ChangedError, RecordedBase, check_files
from pts.runners.models.sources import (
    built_from,
    context_window_of,
    downloaded_commit,
    load_tokenizer,
    loading,
    rules_of,
    stop_ids_of,
)
from pts.runners.models.weights import load_weights
from pts.runners.settings import BackendSettings
from pts.schema.ids import digest

_DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}
_CONFIG_NOISE = ("_name_or_path", "transformers_version")


@dataclass(frozen=True, eq=False)
class LanguageModel:
    model_id: str
    module: Any
    tokenizer: Any
    hub_commit: str | None = None

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def dtype_name(self) -> str:
        return str(self.module.dtype).removeprefix("torch.")

    @property
    def identity(self) -> dict[str, Any]:
        """What of it a run's id covers."""
        revision, device = self.revision, self.device.type
        return {"model_revision": revision, "dtype": self.dtype_name, "device_type": device}

    def runtime(self) -> dict[str, Any]:
        """Return the manifest's fields that say which model runs, and where."""
        return {
            "model_id": self.model_id,
            "model_revision": self.revision,
            "device": str(self.device),
            "hardware": hardware_of(self.device),
            "dtype": self.dtype_name,
            "threads": current_threads(),
        }

    def refuse_train_mode(self) -> None:
        if self.module.training:
            raise PtsError("the model is in train mode, where dropout is random; call model.eval()")

    @cached_property
    def config(self) -> Any:
        return self.module.config.get_text_config(decoder=True)

    @cached_property
    def revision(self) -> str:
        """The hub commit, or else a hash of the weights, configuration and tokenizer."""
        if self.hub_commit:
            return self.hub_commit
        config = self.module.config.to_dict()
        described = [
            {key: value for key, value in config.items() if key not in _CONFIG_NOISE},
            rules_of(self.tokenizer),
            sorted(self.stop_ids),
        ]
        sha256 = hashlib.sha256(json.dumps(described, default=str).encode())
        for name, tensor in sorted(self.module.state_dict().items()):
            sha256.update(name.encode())
            sha256.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        return f"sha256:{sha256.hexdigest()}"

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        generation = getattr(self.module, "generation_config", None) or self.config
        return stop_ids_of(getattr(generation, "eos_token_id", None), self.tokenizer)

    @cached_property
    def context_window(self) -> int | None:
        own = {"max_position_embeddings": getattr(self.config, "max_position_embeddings", None)}
        return context_window_of(vars(self.config) | own)


def local_model(settings: BackendSettings) -> LanguageModel:
    source = settings.model_dump(include={"revision", "device", "dtype", "trust_remote_code"})
    return load_model(settings.model, base=settings.base_model, **source)


def load_model(
    name: str,
    *,
    base: str | None = None,
    revision: str | None = None,
    tokenizer_name: str | None = None,
    device: str | None = None,
    dtype: str = "auto",
    trust_remote_code: bool = False,
) -> LanguageModel:
    """`name` may be a weights file, for a `base` model that is given or that its snapshot names."""
    record, weights = check_files(name), Path(name) if is_weights_file(Path(name)) else None
    recorded = record.base if record else None
    model_id, (name, revision) = name, built_from(name, base, revision, recorded)
    target = resolve_device(device)
    precision = resolve_dtype(dtype, target)
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    with loading(name):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=precision, output_loading_info=True, **options
        )
        if tokenizer_name:
            options["revision"] = None
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_name or name, **options)
    module, report = loaded
    if report["missing_keys"]:
        raise PtsError(
            f"{name} lacks weights that a causal language model needs, such as "
            f"{sorted(report['missing_keys'])[0]}; they would be random"
        )
    if weights and recorded:
        _check_base(weights, recorded, describe_base(name, **options))
    if weights:
        load_weights(module, [weights], name)
    is_from_hub = not weights and not Path(name).exists() and tokenizer_name in (None, name)
    commit = downloaded_commit(name, revision) if is_from_hub else None
    with explain_out_of_memory():
        return LanguageModel(model_id, module.to(target).eval(), tokenizer, commit)


def describe_base(name: str, *, revision: str | None, trust_remote_code: bool) -> RecordedBase:
    """Hash all that a weights file takes from its base."""
    tokenizer = load_tokenizer(name, revision=revision, trust_remote_code=trust_remote_code)
    with loading(name):
        config = AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code
        )
    return RecordedBase(
        model=str(Path(name).absolute()) if Path(name).exists() else name,
        revision=None if Path(name).exists() else downloaded_commit(name, revision),
        tokenizer=digest(rules_of(tokenizer), tokenizer.chat_template, tokenizer.eos_token_id),
        configuration=digest(
            {k: str(v) for k, v in config.to_diff_dict().items() if k not in _CONFIG_NOISE}
        ),
    )


def _check_base(weights: Path, recorded: RecordedBase, found: RecordedBase) -> None:
    for part in ("tokenizer", "configuration"):
        if getattr(recorded, part) != getattr(found, part):
            raise ChangedError(weights, part, f"{found.model} is not {recorded.model} as it was")


def wrap_model(module: Any, tokenizer: Any, name: str | None) -> LanguageModel:
    """Adopt a model that the caller has loaded, as it is."""
    if tokenizer is None:
        raise PtsError("a loaded model needs its tokenizer; pass both, or only a model's name")
    return LanguageModel(str(name or module.name_or_path or "unknown"), module, tokenizer)


def resolve_device(name: str | None) -> torch.device:
    """Return the named device; by default CUDA, MPS or the CPU, whichever is present first."""
    present = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    available = [kind for kind, count in present.items() if count]
    if name is None or name == "auto":
        return torch.device(available[0])
    kind, _, index = name.lower().partition(":")
    if not (index or "0").isdigit() or int(index or 0) >= present.get(kind, 0):
        raise PtsError(
            f"the device {brief(name)} is not available; this machine has {', '.join(available)}. "
            "Choose one with --device"
        )
    return torch.device(name.lower())


def hardware_of(device: torch.device | str) -> str:
    if torch.device(device).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}"


def current_threads() -> int:
    return torch.get_num_threads()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = current_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def explain_out_of_memory(flag: str | None = None) -> Iterator[None]:
    """`flag` names what the user can make smaller, if anything."""
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        remedy = f"repeat the command with a smaller {flag}" if flag else "try --dtype bf16"
        raise PtsError(f"the device ran out of memory; {remedy}, or use a smaller model") from error


def resolve_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        # transformers would load bfloat16, which is about half the speed of float32 on a CPU.
        if device.type != "cuda":
            return torch.float32
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if name.lower() not in _DTYPES:
        raise PtsError(f"the dtype {brief(name)} is not one of auto, fp32, bf16 and fp16")
    return _DTYPES[name.lower()]
