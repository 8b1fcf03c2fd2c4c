"""Trains the tiny model on fresh non-repeating pointer tasks of depths 1 to 4."""

import copy
import json
import math
import random
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pts.errors import PtsError
from pts.ingest.pointer import SYMBOLS, Pointer, non_repeating_pointer
from pts.runners.checkpoints.layout import LOOPFORMER_CONFIG
from pts.runners.looped.tiny import CONFIG_FILE, TRAIN_MAX_DEPTH, TinyLooped, save_checkpoint
from pts.runners.models.loading import using_threads
from pts.runners.observer import Observer

CHECKPOINT_EVERY = 50
_BATCH = 64
_VALIDATION_TASKS = 512
_WARM_UP_STEPS = 20
_LEARNING_RATE = 0.003
_STOP_LEARNING_RATE = 0.02
_UNSUPERVISED = -100


def checkpoint_folder(output: Path, step: int) -> Path:
    return output / f"step-{step:06d}"


def train_tiny(
    output: Path, *, seed: int, steps: int, stop_head: bool, observer: Observer
) -> dict[str, Any]:
    """Save a checkpoint every 50 steps under `output`, and the best in `output` itself.

    The best has the lowest validation loss, on trained depths only. Return its details.
    """
    recipe = {"seed": seed, "steps": steps, "stop_head": stop_head}
    if (output / CONFIG_FILE).exists():
        earlier: dict[str, Any] = json.loads((output / CONFIG_FILE).read_bytes())
        if not earlier.items() >= recipe.items():
            raise PtsError(f"{output} holds a model with other settings; choose another --output")
        observer.note(f"{output} already holds this model.")
        return earlier
    is_executor = (output / LOOPFORMER_CONFIG).exists()
    if is_executor or (any(output.glob("*.safetensors")) and not any(output.glob("step-*"))):
        raise PtsError(f"{output} holds another model; choose another --output")
    chance = random.Random(f"train:{seed}")
    validation = _tasks(random.Random(f"validation:{seed}"), _VALIDATION_TASKS)
    checkpoints = []
    # One thread is faster at this size, and gives the same weights on any number of cores.
    with using_threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = TinyLooped(stop_head=stop_head)
        optimizer, schedule = _optimizer(model, steps)
        observer.start(steps, unit="steps")
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            torch.add(*_losses(model, _tasks(chance, _BATCH))).backward()
            for group in optimizer.param_groups:
                torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
            optimizer.step()
            schedule.step()
            if step % CHECKPOINT_EVERY == 0 or step == steps:
                with torch.no_grad():
                    loss = _losses(model, validation)[0].item()
                details = recipe | {"step": step, "validation_loss": loss}
                checkpoints.append((loss, step, copy.deepcopy(model.state_dict()), details))
                save_checkpoint(checkpoints[-1][2], checkpoint_folder(output, step), {**details})
                checkpoints = [min(checkpoints)]
            observer.advance_to(step)
    _, _, weights, details = checkpoints[0]
    save_checkpoint(weights, output, {**details})
    return details


def _optimizer(model: TinyLooped, steps: int) -> tuple[torch.optim.Optimizer, Any]:
    own = [p for name, p in model.named_parameters() if not name.startswith("stop_head")]
    groups: list[dict[str, Any]] = [{"params": own}]
    if model.stop_head is not None:
        groups.append({"params": list(model.stop_head.parameters()), "lr": _STOP_LEARNING_RATE})
    optimizer = torch.optim.AdamW(groups, lr=_LEARNING_RATE, weight_decay=0.01)
    return optimizer, warm_cosine(optimizer, steps)


def warm_cosine(optimizer: torch.optim.Optimizer, steps: int) -> Any:
    def factor(step: int) -> float:
        return min(1, (step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def _tasks(chance: random.Random, count: int) -> list[Pointer]:
    return [non_repeating_pointer(chance, chance.randint(1, TRAIN_MAX_DEPTH)) for _ in range(count)]


def _losses(model: TinyLooped, tasks: Sequence[Pointer]) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy over loops 1 to d, and the stop head's loss over the same loops."""
    outputs = list(islice(model.run(tasks), TRAIN_MAX_DEPTH))
    answers = answer_loss([output.logits for output in outputs], tasks)
    if model.stop_head is None:
        return answers, torch.zeros(())
    return answers, stop_loss([output.stop_logit for output in outputs], tasks)


def answer_loss(logits: Sequence[Tensor], tasks: Sequence[Pointer]) -> Tensor:
    """`logits` has [tasks, symbols] for each loop."""
    padding = [_UNSUPERVISED] * len(logits)
    targets = torch.tensor(  # [tasks, loops]
        [([SYMBOLS.index(s) for s in task.states()] + padding)[: len(logits)] for task in tasks]
    )
    by_loop = torch.stack(list(logits), dim=2)
    return functional.cross_entropy(by_loop, targets, ignore_index=_UNSUPERVISED)


def stop_loss(logits: Sequence[Tensor], tasks: Sequence[Pointer]) -> Tensor:
    """`logits` has [tasks] for each loop. Stopping and going on weigh the same."""
    by_loop = torch.stack(list(logits), dim=1)
    remaining = torch.tensor([[task.steps] for task in tasks]) - torch.arange(1, len(logits) + 1)
    stop, go_on = by_loop[remaining == 0], by_loop[remaining > 0]
    return (functional.softplus(-stop).mean() + functional.softplus(go_on).mean()) / 2
