"""Loads LoopFormer's LoRA checkpoints onto their base model."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pts.errors import PtsError, brief, first_line
from pts.ingest.json_file import read_object
from pts.runners.checkpoints.layout import LOOPFORMER_CONFIG
from pts.runners.looped.language_models import SplitModel
from pts.runners.looped.settings import LoopModelChoice
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, load_model
from pts.runners.models.weights import read_tensors

CONFIG_FILE = LOOPFORMER_CONFIG
_MODES = {
    "loopformer-stage1-v1": "full_sequence",
    "loopformer-stage1-completion-v1": "full_sequence",
    "loopformer-stage1-fixed-prompt-v1": "fixed_prompt",
}
_NEEDED = ("base_model", "recurrent_start", "recurrent_end", "lora_rank", "lora_alpha")
_STOP_HEAD = "completion_head.network."


def load_loopformer(folder: Path, choice: LoopModelChoice) -> SplitModel:
    config = read_object(folder / CONFIG_FILE)
    mode = _mode(folder, config)
    path = folder / "adapter_model.pt"
    weights = read_tensors(path)
    if not isinstance(weights, dict):
        raise PtsError(f"cannot load {path}: it holds no set of named weights")
    has_tokenizer = (folder / "tokenizer_config.json").exists()
    model = load_model(
        config["base_model"],
        revision=config.get("revision"),
        tokenizer_name=str(folder) if has_tokenizer else None,
        device=choice.device,
        dtype=choice.dtype,
        trust_remote_code=choice.trust_remote_code,
    )
    stop_head = _take_stop_head(weights, model)
    _merge_lora(weights, model, config)
    looped = SplitModel(
        model,
        config["recurrent_start"],
        config["recurrent_end"],
        fixed_prompt=mode == "fixed_prompt",
        stop_head=stop_head,
        adapter_hash=f"{hashlib.sha256(path.read_bytes()).hexdigest()}*{config['lora_alpha']}",
    )
    looped.train_max_depth = config.get("train_max_depth")
    looped.train_depths = config.get("train_depths")
    if "token_ids" in config and looped.answer_ids(tuple(config["symbols"])) != config["token_ids"]:
        raise PtsError(f"the tokenizer does not give the token_ids that {folder} was trained with")
    return looped


def _mode(folder: Path, config: dict[str, Any]) -> str:
    name = str(config.get("format"))
    if name not in _MODES or config.get("executor"):
        variant = f"{name} with executor {config['executor']}" if config.get("executor") else name
        raise PtsError(f"{folder} is {brief(variant, 200)}; pts loads only {', '.join(_MODES)}")
    mode = config.get("recurrence_mode", _MODES[name])
    if mode != _MODES[name]:
        raise PtsError(f"{folder} has the recurrence_mode {brief(mode)}, which pts does not load")
    for key in (key for key in _NEEDED if key not in config):
        raise PtsError(f"{folder / CONFIG_FILE} has no {key}")
    return str(mode)


def _take_stop_head(weights: dict[str, Tensor], model: LanguageModel) -> nn.Module | None:
    own = {
        k.removeprefix(_STOP_HEAD): weights.pop(k)
        for k in list(weights)
        if k.startswith(_STOP_HEAD)
    }
    if not own:
        return None
    try:
        inner, width = len(own["1.weight"]), model.config.hidden_size
        head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, 1)
        )
        head.load_state_dict(own)
    except (KeyError, RuntimeError) as error:
        raise PtsError(f"the checkpoint's stop head does not fit: {first_line(error)}") from error
    return head.to(model.device).eval()


@torch.no_grad()
def _merge_lora(weights: dict[str, Tensor], model: LanguageModel, config: dict[str, Any]) -> None:
    """Add (alpha / rank) · BA to the query and value projections of the looped blocks."""
    anatomy, start = Anatomy(model), config["recurrent_start"]
    for layer in range(start, min(config["recurrent_end"], anatomy.num_layers)):
        for projection in ("self_attn.q_proj", "self_attn.v_proj"):
            name = f"recurrent.layers.{layer - start}.{projection}"
            try:
                down, up = (weights.pop(f"{name}.lora_{side}.default.weight") for side in "AB")
                weight = model.module.get_submodule(
                    f"{anatomy.layer_name(layer)}.{projection}"
                ).weight
                update = config["lora_alpha"] / config["lora_rank"] * up.float() @ down.float()
                weight.copy_(weight.float() + update.to(weight.device).view_as(weight))
            except (KeyError, AttributeError, RuntimeError) as error:
                raise PtsError(
                    f"the checkpoint has no LoRA for {name} that fits its base"
                ) from error
    if weights:
        raise PtsError(f"the checkpoint has {brief(min(weights), 100)}, which pts does not load")
