"""Loads a causal language model onto a device, and names exactly which one it is."""

import hashlib
import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from pts.errors import PtsError, brief, first_line
from pts.runners.checkpoints.layout import TINY_CONFIG, is_weights_file
from pts.runners.checkpoints.record import ChangedError, RecordedBase, check_files, read_record
from pts.runners.models.weights import load_weights
from pts.schema.ids import digest

_DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}
SERVED = "served:"
"""Opens the revision of a model that is behind a server."""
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

    def runtime(self) -> dict[str, Any]:
        """Return the manifest's fields that say where the model runs."""
        device = self.device
        return {"device": str(device), "hardware": hardware_of(device), "dtype": self.dtype_name}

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
        declared = getattr(generation, "eos_token_id", None)
        ids = [*(declared if isinstance(declared, list) else [declared])]
        return frozenset(i for i in [*ids, self.tokenizer.eos_token_id] if i is not None)

    @cached_property
    def context_window(self) -> int | None:
        rope = getattr(self.config, "rope_parameters", None) or {}
        # Past this length LongRoPE changes the encoding of every earlier position too, so a
        # prefix would no longer have one distribution of continuations.
        if rope.get("rope_type") == "longrope" and rope.get("original_max_position_embeddings"):
            return int(rope["original_max_position_embeddings"])
        names = ("max_position_embeddings", "max_seq_len")
        sizes = [getattr(self.config, name, None) for name in names]
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def load_model(
    name: str,
    *,
    base: str | None = None,
    revision: str | None = None,
    tokenizer_name: str | None = None,
    device: str | None = None,
    dtype: str = "auto",
    trust_remote_code: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> LanguageModel:
    """`overrides` are settings of the model's configuration, applied before it is built.

    `name` may be a weights file, for a `base` model that is given or that its snapshot names.
    """
    record, weights = check_files(name), Path(name) if is_weights_file(Path(name)) else None
    recorded = record.base if record else None
    model_id, (name, revision) = name, _built_from(name, base, revision, recorded)
    target = resolve_device(device)
    precision = resolve_dtype(dtype, target)
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    with loading(name):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=precision, output_loading_info=True, **options, **overrides or {}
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
        load_weights(module, weights, name)
    is_from_hub = not weights and not Path(name).exists() and tokenizer_name in (None, name)
    commit = downloaded_commit(name, revision) if is_from_hub else None
    with explain_out_of_memory():
        return LanguageModel(model_id, module.to(target).eval(), tokenizer, commit)


def load_tokenizer(
    name: str, *, base: str | None = None, revision: str | None, trust_remote_code: bool
) -> Any:
    """Load a model's tokenizer without its weights."""
    record = read_record(name)
    name, revision = _built_from(name, base, revision, record.base if record else None)
    with loading(name):
        return AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=trust_remote_code
        )


def load_configs(name: str, **source: Any) -> tuple[Any, Any]:
    """Load a model's configuration, and that of its generation if it has one."""
    with loading(name):
        config = AutoConfig.from_pretrained(name, **source)
        with suppress(OSError):
            return config, GenerationConfig.from_pretrained(name, revision=source["revision"])
    return config, None


def describe_base(name: str, *, revision: str | None, trust_remote_code: bool) -> RecordedBase:
    """Hash all that a weights file takes from its base."""
    tokenizer = load_tokenizer(name, revision=revision, trust_remote_code=trust_remote_code)
    config = load_configs(name, revision=revision, trust_remote_code=trust_remote_code)[0]
    return RecordedBase(
        model=str(Path(name).absolute()) if Path(name).exists() else name,
        revision=None if Path(name).exists() else downloaded_commit(name, revision),
        tokenizer=digest(rules_of(tokenizer), tokenizer.chat_template, tokenizer.eos_token_id),
        configuration=digest(
            {k: str(v) for k, v in config.to_diff_dict().items() if k not in _CONFIG_NOISE}
        ),
    )


def rules_of(tokenizer: Any) -> str:
    """Hash all that decides a text's tokens. Padding and truncation change with each call."""
    if not tokenizer.is_fast:
        return digest(tokenizer.get_vocab())
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    return digest({key: rules[key] for key in rules.keys() - {"padding", "truncation"}})


def _built_from(
    name: str, base: str | None, revision: str | None, recorded: RecordedBase | None
) -> tuple[str, str | None]:
    """Return the folder or hub model to build from, and its revision."""
    if not is_weights_file(Path(name)):
        if base:
            raise PtsError(f"--base-model is for a weights file, which {name} is not")
        return name, revision
    if not Path(name).is_file():
        raise PtsError(f"there is no weights file {name}")
    if recorded and base in (None, recorded.model):
        if Path(recorded.model).is_absolute() and not Path(recorded.model).exists():
            raise PtsError(f"{name} is for {recorded.model}, which is gone; see --base-model")
        return recorded.model, revision or recorded.revision
    if base is None:
        raise PtsError(
            f"{name} holds only weights; name their model with --base-model, "
            "here or in `pts snapshot`"
        )
    return base, revision


def _check_base(weights: Path, recorded: RecordedBase, found: RecordedBase) -> None:
    for part in ("tokenizer", "configuration"):
        if getattr(recorded, part) != getattr(found, part):
            raise ChangedError(weights, part, f"{found.model} is not {recorded.model} as it was")


def wrap_model(module: Any, tokenizer: Any, name: str | None) -> LanguageModel:
    """Adopt a model that the caller has loaded, as it is."""
    if tokenizer is None:
        raise PtsError("a loaded model needs its tokenizer; pass both, or only a model's name")
    return LanguageModel(str(name or module.name_or_path or "unknown"), module, tokenizer)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keep transformers quiet while it loads `name`, and shorten its failures."""
    path = Path(name)
    if (path / TINY_CONFIG).exists():
        raise PtsError(f"{name} is a looped model, which samples no text; see `pts loop sweep`")
    if (path.exists() or name.startswith((".", "/", "~"))) and not (path / "config.json").exists():
        raise PtsError(f"cannot load the model {name}: it is not a folder with a config.json")
    verbosity = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    if path.exists() or downloaded_commit(name):
        transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # each file format and the hub client has its own types
        raise PtsError(f"cannot load the model {name}: {_cause(error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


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


def downloaded_commit(name: str, revision: str | None = None) -> str | None:
    """Return the commit that `revision` names in the hub cache, whose folders are commits."""
    try:
        path = try_to_load_from_cache(name, "config.json", revision=revision)
    except hub_errors.HFValidationError:
        return None
    return Path(path).parent.name if isinstance(path, str) else None


def _cause(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it runs code of its own; pass --trust-remote-code if you trust its authors"
    if isinstance(error.__cause__, hub_errors.GatedRepoError):
        return "it is gated; accept its terms on the hub, and log in with `hf auth login`"
    if isinstance(error.__cause__, hub_errors.HfHubHTTPError | hub_errors.LocalEntryNotFoundError):
        return (
            "it is not a local folder, and the hub did not serve it; "
            "check its name and revision, your login and the network"
        )
    return " ".join(str(error).split())[:300] if first_line(error)[-1] == ":" else first_line(error)
