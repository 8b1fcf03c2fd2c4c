"""Trains a tiny executor on a tiny base model, and saves both in LoopFormer's layout.

The base is a Llama of three blocks that reads a rule as one token. It is built, and not trained:
its first block brings the start and the step count to the answer's position. The middle block then
learns one hop per loop without seeing the count. Last, a controller learns when to stop.
"""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from pts.errors import PtsError
from pts.ingest.json_file import read_object
from pts.ingest.pointer import SYMBOLS, Pointer, non_repeating_pointer
from pts.runners.looped import loopformer
from pts.runners.looped.executor import Executor
from pts.runners.looped.heads import Bridge, Countdown, new_controller
from pts.runners.looped.settings import ControllerKind
from pts.runners.looped.training import answer_loss, stop_loss, warm_cosine
from pts.runners.models.loading import LanguageModel, using_threads
from pts.runners.models.sources import quietly
from pts.runners.observer import Observer
from pts.store.files import replace_file

TRAIN_DEPTHS = (1, 2, 4)
"""3 is left out, as a count to test the controller on."""

_WIDTH, _CONTROLLER_SIZE = 64, 16
_BATCH, _CACHED_TASKS = 16, 256
_CONTROLLER_STEPS = 120
_DIGITS = tuple("0123456789")
_RULES = tuple(f"( {source}, {target})" for source in SYMBOLS for target in SYMBOLS)
_WORDS = (*SYMBOLS, *_DIGITS, *_RULES, "Answer:", "Rules:", "Start:", "Steps:", "<unk>")
# A state has an axis for each letter, each rule's target and each digit. Two more mark the tokens
# that the first block fetches, and the one that it brings them to.
_AXES = torch.eye(_WIDTH)
_LETTERS, _TARGETS, _COUNTS, (_WANTED, _ASKING) = _AXES.split([26, 26, 10, 2])


def train_executor(
    output: Path, *, seed: int, steps: int, controller: ControllerKind, observer: Observer
) -> dict[str, Any]:
    """Save the checkpoint in `output`, and its base under that. Return its details."""
    recipe = {"seed": seed, "steps": steps, "controller": controller}
    if (output / loopformer.CONFIG_FILE).exists():
        earlier: dict[str, Any] = read_object(output / loopformer.CONFIG_FILE).get("training", {})
        if not earlier.items() >= recipe.items():
            raise PtsError(f"{output} holds a model with other settings; choose another --output")
        observer.note(f"{output} already holds this model.")
        return earlier
    if any(output.glob("*.safetensors")):
        raise PtsError(f"{output} holds another model; choose another --output")
    chance = random.Random(f"executor:{seed}")
    with using_threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        executor = _new_executor(_new_base())
        base = executor.model.module
        with quietly():
            base.save_pretrained(output / "base")
        executor.model.tokenizer.save_pretrained(output / "base")
        executor.bridge, executor.state_head = Bridge(_WIDTH), nn.Linear(_WIDTH, len(SYMBOLS))
        # It begins by taking a rule's target for the next source. Without that, loop 2 stalls.
        executor.bridge.projection.weight.data = _LETTERS.T @ _TARGETS + _ASKING.outer(_ASKING)
        parts = {"bridge": executor.bridge, "state_head": executor.state_head}
        looped = nn.ModuleDict({"layers": base.model.layers[1:2].requires_grad_()})
        trained = nn.ModuleDict(parts | {"recurrent": looped})
        observer.start(steps, unit="steps")
        _fit(trained.parameters(), lambda: _loss(executor, _tasks(chance)), steps, 0.01, observer)
        with torch.no_grad():
            loss = _loss(executor, _tasks(chance, _CACHED_TASKS), direct_weight=0).item()
        trained["completion_head"] = _train_controller(executor, controller, chance)
    details = recipe | {"step": steps, "validation_loss": loss}
    _save(output, trained.state_dict(), controller, details)
    return details


def _new_base() -> LanguageModel:
    backend = Tokenizer(models.WordLevel({w: n for n, w in enumerate(_WORDS)}, unk_token="<unk>"))
    word = Regex(r"\( [A-Z], [A-Z]\)|[A-Za-z]+:?|\S")
    backend.pre_tokenizer = pre_tokenizers.Split(word, behavior="removed", invert=True)
    config = AutoConfig.for_model(
        "llama",
        **{"vocab_size": len(_WORDS), "hidden_size": _WIDTH, "intermediate_size": _WIDTH},
        **{"num_hidden_layers": 3, "num_attention_heads": 1, "initializer_range": 0.02},
        # With so slow a rotation, attention can match a rule wherever it stands.
        rope_parameters={"rope_type": "default", "rope_theta": 1e30},
        bos_token_id=None,
        eos_token_id=None,
    )
    module = AutoModelForCausalLM.from_config(config).eval()
    _wire(module.requires_grad_(False))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    return LanguageModel("tiny base", module, tokenizer)


def _wire(module: Any) -> None:
    count = len(SYMBOLS)
    rules = (_LETTERS[:, None] + _TARGETS[None]).flatten(0, 1)
    known = torch.cat([_LETTERS + _WANTED, _COUNTS + _WANTED, rules, _ASKING[None]])
    module.model.embed_tokens.weight[: len(known)] = known
    module.lm_head.weight[:count] = 2 * _TARGETS
    prelude, looped, _ = (block.self_attn for block in module.model.layers)
    still = _AXES[_WIDTH // 2 - count : _WIDTH // 2]  # the axes that RoPE hardly turns
    prelude.q_proj.weight.copy_(2 * still[0].outer(_ASKING))
    prelude.k_proj.weight.copy_(2 * still[0].outer(_WANTED))
    prelude.v_proj.weight.copy_(_AXES - _WANTED.outer(_WANTED))
    prelude.o_proj.weight.copy_(_AXES / 4)
    # From a random start, attention would take minutes to find a rule by its source.
    looped.q_proj.weight.copy_(still.T @ _LETTERS)
    looped.k_proj.weight.copy_(still.T @ (_LETTERS - _WANTED - _ASKING))


def _new_executor(base: LanguageModel) -> Executor:
    executor, module = Executor(base, 1, 2, fixed_prompt=True), base.module
    executor.is_isolated, executor.symbols = True, SYMBOLS
    executor.unembed = lambda states: module.lm_head(module.model.norm(states))  # with gradients
    return executor


def _loss(executor: Executor, tasks: Sequence[Pointer], direct_weight: float = 0.25) -> Tensor:
    outputs = list(islice(executor.loops([t.prompt for t in tasks], SYMBOLS), max(TRAIN_DEPTHS)))
    coda = answer_loss([output.logits for output in outputs], tasks)
    return coda + direct_weight * answer_loss([output.direct_logits for output in outputs], tasks)


def _train_controller(executor: Executor, kind: ControllerKind, chance: random.Random) -> nn.Module:
    controller = executor.controller = new_controller(kind, _WIDTH, _CONTROLLER_SIZE, {})
    # The suffix holds rules too, which a few tasks would let it learn by heart.
    tasks = _tasks(chance, _CACHED_TASKS * (6 if kind == "affine_suffix" else 1))
    with torch.no_grad():
        inputs = _inputs(executor, tasks)
        cue = executor.cue(*inputs[1:])
        if isinstance(controller, Countdown):
            states = [torch.empty(0)] * max(TRAIN_DEPTHS)  # which it does not read
            for parameter in controller.parameters():  # random signs would stall half the seeds
                parameter.fill_(1 if parameter.shape == (1, 1) else 0)
        else:
            states = [own.state for own in islice(executor.token_loops(*inputs), max(TRAIN_DEPTHS))]

    def loss() -> Tensor:
        memory, logits = controller.begin(cue), []
        for state in states:
            memory, logit = controller(memory, state)
            logits.append(logit[:, 0])
        return stop_loss(logits, tasks)

    _fit(controller.parameters(), loss, _CONTROLLER_STEPS, 0.03, Observer())
    return controller


def _fit(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[], Tensor],
    steps: int,
    rate: float,
    observer: Observer,
) -> None:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=rate)
    schedule = warm_cosine(optimizer, steps)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        observer.advance_to(step)


def _tasks(chance: random.Random, count: int = _BATCH) -> list[Pointer]:
    return [non_repeating_pointer(chance, chance.choice(TRAIN_DEPTHS)) for _ in range(count)]


def _inputs(executor: Executor, tasks: Sequence[Pointer]) -> list[Tensor]:
    rows = [executor.inputs(task.prompt) for task in tasks]
    return [torch.tensor(part) for part in zip(*rows, strict=True)]


def _save(
    output: Path, weights: dict[str, Tensor], kind: ControllerKind, details: dict[str, Any]
) -> None:
    config = loopformer.Config(
        format=loopformer.EXECUTOR_FORMAT,
        base_model=str((output / "base").absolute()),
        recurrent_start=1,
        recurrent_end=2,
        recurrence_mode="fixed_prompt",
        symbols=SYMBOLS,
        token_ids=list(range(len(SYMBOLS))),
        train_max_depth=max(TRAIN_DEPTHS),
        train_depths=list(TRAIN_DEPTHS),
        executor=loopformer.ExecutorConfig(
            train_scope="recurrent",
            isolated=True,
            bridge=True,
            direct_readout=True,
            controller_size=_CONTROLLER_SIZE,
            controller_kind=kind,
        ),
    )
    with replace_file(output / loopformer.WEIGHTS_FILE) as file:
        torch.save(dict(weights), file)
    with replace_file(output / loopformer.CONFIG_FILE) as file:
        saved = config.model_dump(exclude_none=True) | {"training": details}
        file.write(json.dumps(saved, indent=2).encode() + b"\n")
