"""Turns `--model` into a looped model."""

from dataclasses import dataclass
from pathlib import Path

from transformers import AutoConfig

from pts.errors import PtsError
from pts.runners.checkpoints.record import check_files, read_record
from pts.runners.looped import loopformer, tiny
from pts.runners.looped.language_models import NATIVE_LOOP_COUNTS, NativeLoops, OnePass, SplitModel
from pts.runners.looped.protocol import LoopedModel
from pts.runners.looped.remote_code import REMOTE_KINDS, load_remote
from pts.runners.looped.settings import LoopModelChoice
from pts.runners.models.loading import load_model, resolve_device, resolve_dtype
from pts.runners.models.sources import loading
from pts.runners.user_code import load_function


@dataclass(frozen=True)
class Loaded:
    model: LoopedModel
    name: str
    device: str | None = None
    dtype: str | None = None
    source_hash: str = ""


def load_looped(choice: LoopModelChoice, *, loops: int, seed: int) -> Loaded:
    folder = Path(choice.model)
    is_tiny, is_lora = ((folder / kind.CONFIG_FILE).exists() for kind in (tiny, loopformer))
    is_users = ":" in choice.model and not folder.exists()
    if (is_tiny or is_lora or is_users) and (choice.loop_layers or choice.mode):
        raise PtsError(f"{choice.model} fixes its own loop, so drop --loop-layers and --mode")
    if (is_tiny or is_lora or is_users) and choice.revision:
        raise PtsError(f"{choice.model} is no hub model, so drop --revision")
    if is_users and (
        choice.device or choice.dtype != LoopModelChoice.model_fields["dtype"].default
    ):
        raise PtsError(f"{choice.model} builds its own model, so drop --device and --dtype")
    if is_users:
        return _users_model(choice.model)
    device = resolve_device(choice.device)
    dtype = resolve_dtype(choice.dtype, device)
    model: LoopedModel
    if is_tiny or is_lora:
        check_files(folder)
    if is_tiny:
        model = tiny.TinyCheckpoint(folder, device, dtype)
    elif is_lora:
        model = loopformer.load_loopformer(folder, choice)
    else:
        model = _from_transformers(choice, loops, seed)
    return Loaded(model, choice.model, str(device), str(dtype).removeprefix("torch."))


def _users_model(spec: str) -> Loaded:
    build, name, source_hash = load_function(spec, "model")
    model = build()
    if not callable(getattr(model, "loops", None)) or not getattr(model, "revision", None):
        raise PtsError(f"{spec} must return an object with a loops() method and a revision")
    return Loaded(model, name, source_hash=source_hash)


def base_of(choice: LoopModelChoice) -> tuple[str, str | None] | None:
    """Return the ordinary model that a looped one is made from, and its revision."""
    folder = Path(choice.model)
    if (folder / loopformer.CONFIG_FILE).exists():
        config = loopformer.read_config(folder)
        return config.base_model, config.revision
    return (choice.model, choice.revision) if choice.loop_layers else None


def _from_transformers(choice: LoopModelChoice, loops: int, seed: int) -> LoopedModel:
    source = {"revision": choice.revision, "trust_remote_code": choice.trust_remote_code}
    record = read_record(choice.model)
    built_from = record.base.model if record and record.base else choice.model
    with loading(built_from):
        config = AutoConfig.from_pretrained(built_from, **source)
    kind = config.get_text_config().model_type
    loops_itself = kind in (*NATIVE_LOOP_COUNTS, *REMOTE_KINDS)
    if loops_itself and (choice.loop_layers or choice.mode):
        raise PtsError(f"a {kind} model fixes its own loop, so drop --loop-layers and --mode")
    if not loops_itself and choice.loop_layers is None and (loops > 1 or choice.mode):
        raise PtsError(
            f"{choice.model} does not loop by itself; name the blocks to repeat with "
            "--loop-layers START END, or score it as it is with `pts loop baseline`"
        )
    if kind in REMOTE_KINDS:
        return load_remote(choice, config, loops=loops, seed=seed)
    model = load_model(
        choice.model,
        revision=choice.revision,
        device=choice.device,
        dtype=choice.dtype,
        trust_remote_code=choice.trust_remote_code,
    )
    if choice.loop_layers is not None:
        return SplitModel(model, *choice.loop_layers, fixed_prompt=choice.mode == "fixed_prompt")
    return NativeLoops(model) if loops_itself else OnePass(model)
