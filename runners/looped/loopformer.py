"""Loads LoopFormer's checkpoints onto their base model. Every saved tensor must find its place."""

import hashlib
import re
from pathlib import Path
from typing import Literal, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn

from pts.errors import PtsError, brief
from pts.ingest.json_file import read_object
from pts.runners.checkpoints.layout import LOOPFORMER_CONFIG
from pts.runners.looped.executor import Executor
from pts.runners.looped.heads import Bridge, Controller, StopMlp, new_controller
from pts.runners.looped.settings import ControllerKind, LoopModelChoice
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, load_model
from pts.runners.models.weights import read_tensors
from pts.schema.values import describe

CONFIG_FILE, WEIGHTS_FILE = LOOPFORMER_CONFIG, "adapter_model.pt"
EXECUTOR_FORMAT = "loopformer-executor-v2"
_MODES = {
    "loopformer-stage1-v1": "full_sequence",
    "loopformer-stage1-completion-v1": "full_sequence",
    "loopformer-stage1-fixed-prompt-v1": "fixed_prompt",
    EXECUTOR_FORMAT: "fixed_prompt",
}
_CONTROLLER = "completion_head."

Weights = dict[str, Tensor]
Head = TypeVar("Head", bound=nn.Module)


class ExecutorConfig(BaseModel):
    """An option that is not known here may change the computation, so it is refused."""

    model_config = ConfigDict(extra="forbid")

    train_scope: Literal["lora", "recurrent", "full"]
    isolated: bool
    bridge: bool
    direct_readout: bool
    controller_size: int = 128
    controller_kind: ControllerKind = "gru"
    prefix_reuse: bool = False
    """This and the next change only speed and memory."""
    gradient_checkpointing: bool = False


class _ControllerTraining(BaseModel):
    trained_depths: list[int] | None = None


class Config(BaseModel):
    format: str
    base_model: str
    revision: str | None = None
    recurrent_start: int
    recurrent_end: int
    recurrence_mode: str | None = None
    lora_rank: int | None = None
    lora_alpha: int | float | None = None
    symbols: tuple[str, ...] = ()
    token_ids: list[int] | None = None
    prompt_format: Literal["dataset_raw"] = "dataset_raw"
    train_max_depth: int | None = None
    train_depths: list[int] | None = None
    executor: ExecutorConfig | None = None
    controller_training: _ControllerTraining | None = None


def read_config(folder: Path) -> Config:
    given = read_object(folder / CONFIG_FILE)
    name = str(given.get("format"))
    if name not in _MODES:
        raise PtsError(f"{folder} is {brief(name, 200)}; pts loads only {', '.join(_MODES)}")
    try:
        config = Config.model_validate(given)
    except ValidationError as error:
        raise PtsError(f"{folder / CONFIG_FILE}: {describe(error)}") from error
    if (name == EXECUTOR_FORMAT) != (config.executor is not None):
        has = "settings" if config.executor else "no settings"
        raise PtsError(f"{folder} is {name}, and has {has} of an executor")
    if (mode := config.recurrence_mode) not in (None, _MODES[name]):
        raise PtsError(f"{folder} has the recurrence_mode {brief(mode)}, which pts does not load")
    return config


def load_loopformer(folder: Path, choice: LoopModelChoice) -> Executor:
    config, path = read_config(folder), folder / WEIGHTS_FILE
    weights = read_tensors(path)
    if not isinstance(weights, dict) or not all(isinstance(w, Tensor) for w in weights.values()):
        raise PtsError(f"cannot load {path}: it holds no set of named weights")
    has_tokenizer = (folder / "tokenizer_config.json").exists()
    model = load_model(
        config.base_model,
        revision=config.revision,
        tokenizer_name=str(folder) if has_tokenizer else None,
        device=choice.device,
        dtype=choice.dtype,
        trust_remote_code=choice.trust_remote_code,
    )
    options = config.executor
    if options is None or options.train_scope == "lora":
        _merge_lora(weights, model, config)
    else:
        _replace_weights(weights, model, config, is_full=options.train_scope == "full")
    identity = f"{hashlib.sha256(path.read_bytes()).hexdigest()}*{config.lora_alpha}"
    looped = Executor(
        model,
        config.recurrent_start,
        config.recurrent_end,
        fixed_prompt=_MODES[config.format] == "fixed_prompt",
        adapter_hash=f"{identity}*{options.isolated}*{config.symbols}" if options else identity,
    )
    _add_heads(looped, weights, config)
    if weights:
        raise PtsError(f"the checkpoint has {brief(min(weights), 100)}, which pts does not load")
    looped.train_max_depth, looped.train_depths = config.train_max_depth, config.train_depths
    if config.controller_training:
        looped.controller_depths = config.controller_training.trained_depths
    if config.token_ids and looped.answer_ids(config.symbols) != config.token_ids:
        raise PtsError(f"the tokenizer does not give the token_ids that {folder} was trained with")
    looped.answer_ids.cache_clear()  # a chat template may yet change them
    return looped


def _add_heads(looped: Executor, weights: Weights, config: Config) -> None:
    width, device, options = looped.anatomy.width, looped.model.device, config.executor
    own = _under(_CONTROLLER, weights)
    controller: Controller | None = None
    if "network.1.weight" in own:
        controller = StopMlp(width, len(own["network.1.weight"]))
    elif options and own:
        controller = new_controller(options.controller_kind, width, options.controller_size, own)
    looped.controller = controller and _filled(controller, _CONTROLLER, weights).to(device)
    if options is None:
        return
    looped.is_isolated, looped.symbols = options.isolated, config.symbols
    if options.bridge:
        looped.bridge = _filled(Bridge(width), "bridge.", weights).to(device)
    if options.direct_readout:
        head = nn.Linear(width, len(config.symbols))
        looped.state_head = _filled(head, "state_head.", weights).to(device)


def _under(prefix: str, weights: Weights) -> Weights:
    return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}


@torch.no_grad()
def _filled(module: Head, prefix: str, weights: Weights) -> Head:
    """Move the module's tensors out of `weights`, and into it."""
    for name, own in module.named_parameters():
        saved = weights.pop(prefix + name, None)
        if saved is None:
            raise PtsError(f"the checkpoint lacks {prefix}{name}, which its settings call for")
        if saved.shape != own.shape and not saved.numel() == own.numel() == 1:
            raise PtsError(
                f"the checkpoint's {prefix}{name} has the shape {list(saved.shape)}, "
                f"and its base and settings call for {list(own.shape)}"
            )
        own.copy_(saved.view_as(own))
    return module.eval()


def _replace_weights(
    weights: Weights, model: LanguageModel, config: Config, *, is_full: bool
) -> None:
    """Each part numbers its blocks from 0."""
    anatomy, start, end = Anatomy(model), config.recurrent_start, config.recurrent_end
    parts = {"recurrent": range(start, min(end, anatomy.num_layers))}
    if is_full:
        parts |= {"prelude": range(start), "coda": range(end, anatomy.num_layers)}
    for part, layers in parts.items():
        for index, layer in enumerate(layers):
            block = model.module.get_submodule(anatomy.layer_name(layer))
            _filled(block, f"{part}.layers.{index}.", weights)
    if is_full:
        _replace_ends(weights, model)


def _replace_ends(weights: Weights, model: LanguageModel) -> None:
    """The embeddings, final norm and head go by their usual names. They may be untrained."""
    taken: dict[int, Tensor] = {}
    for name, own in model.module.named_parameters(remove_duplicate=False):
        owner = name.rpartition(".")[0]
        usual = re.escape(".".join(name.split(".")[-2:]))
        found = [key for key in weights if re.fullmatch(rf"((prelude|coda)\.)?{usual}", key)]
        if len(found) == 1 and ".layers." not in name:
            if not taken.setdefault(id(own), weights[found[0]]).equal(weights[found[0]]):
                raise PtsError(f"the base ties {name} to another weight, and the checkpoint not")
            _filled(model.module.get_submodule(owner), found[0].rpartition(".")[0] + ".", weights)


@torch.no_grad()
def _merge_lora(weights: Weights, model: LanguageModel, config: Config) -> None:
    """Add (alpha / rank) · BA to the query and value projections of the looped blocks."""
    if not config.lora_rank or config.lora_alpha is None:
        raise PtsError(f"the checkpoint's {CONFIG_FILE} has no lora_rank, or no lora_alpha")
    anatomy, start = Anatomy(model), config.recurrent_start
    for layer in range(start, min(config.recurrent_end, anatomy.num_layers)):
        for projection in ("self_attn.q_proj", "self_attn.v_proj"):
            name = f"recurrent.layers.{layer - start}.{projection}"
            try:
                down, up = (weights.pop(f"{name}.lora_{side}.default.weight") for side in "AB")
                weight = model.module.get_submodule(
                    f"{anatomy.layer_name(layer)}.{projection}"
                ).weight
                update = config.lora_alpha / config.lora_rank * up.float() @ down.float()
                weight.copy_(weight.float() + update.to(weight.device).view_as(weight))
            except (KeyError, AttributeError, RuntimeError) as error:
                raise PtsError(
                    f"the checkpoint has no LoRA for {name} that fits its base"
                ) from error
