"""Huginn and Ouro, whose own modelling code was written for transformers 4.

`from_pretrained` of transformers 5 builds a model on the meta device, and then relies on hooks that
this code lacks: Huginn never calls `post_init`, and Ouro's RoPE frequencies are in no file. So the
model is built in real memory, where its constructor fills what it computes, and every weight is
then copied in and accounted for. Only the model's own module is patched, and never transformers.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, masking_utils
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.initialization import no_init_weights
from transformers.utils.hub import cached_file, get_checkpoint_shard_files

from pts.errors import PtsError, first_line
from pts.runners.checkpoints.record import check_files
from pts.runners.looped.language_models import TokenLoops
from pts.runners.looped.protocol import LoopOutput
from pts.runners.looped.settings import LoopModelChoice
from pts.runners.models.anatomy import probe_ids
from pts.runners.models.loading import (
    LanguageModel,
    explain_out_of_memory,
    resolve_device,
    resolve_dtype,
)
from pts.runners.models.sources import downloaded_commit, loading
from pts.runners.models.weights import load_weights
from pts.schema.ids import derive_seed

_EMBEDDINGS = {"huginn_raven": "transformer.wte.weight", "ouro": "model.embed_tokens.weight"}
REMOTE_KINDS = tuple(_EMBEDDINGS)


def load_remote(choice: LoopModelChoice, config: Any, *, loops: int, seed: int) -> TokenLoops:
    name, device = choice.model, resolve_device(choice.device)
    if not choice.trust_remote_code:
        raise PtsError(f"{name} runs code of its own; pass --trust-remote-code if you trust it")
    check_files(name)
    if config.model_type == "ouro":
        config.total_ut_steps = loops
    with loading(name), redirect_stdout(sys.stderr):  # where importing it prints complaints
        architecture: Any = get_class_from_dynamic_module(
            config.auto_map["AutoModelForCausalLM"], name, revision=choice.revision
        )
        _bring_up_to_date(architecture, config)
        with no_init_weights():
            module = architecture._from_config(config, dtype=resolve_dtype(choice.dtype, device))
        module.tie_weights()
        files = _weights_files(name, choice.revision)
        tokenizer = AutoTokenizer.from_pretrained(
            name, revision=choice.revision, trust_remote_code=True
        )
    load_weights(module, files, name)
    commit = None if Path(name).exists() else downloaded_commit(name, choice.revision)
    with explain_out_of_memory():
        model = LanguageModel(name, module.to(device).eval(), tokenizer, commit)
    try:
        return Ouro(model) if config.model_type == "ouro" else Huginn(model, seed)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PtsError(f"the code of {name} does not run here: {first_line(error)}") from error


def _bring_up_to_date(architecture: Any, config: Any) -> None:
    if isinstance(architecture._tied_weights_keys, list):
        source = _EMBEDDINGS[config.model_type]
        architecture._tied_weights_keys = dict.fromkeys(architecture._tied_weights_keys, source)
    if not hasattr(config, "pad_token_id"):  # which every configuration used to have
        config.pad_token_id = None
    names = vars(sys.modules[architecture.__module__])
    if "ROPE_INIT_FUNCTIONS" in names:
        names["ROPE_INIT_FUNCTIONS"] = {"default": _plain_rope} | names["ROPE_INIT_FUNCTIONS"]
    for name in names.keys() & {"create_causal_mask", "create_sliding_window_causal_mask"}:
        names[name] = partial(_uncached_mask, getattr(masking_utils, name))


def _plain_rope(config: Any, device: Any = None) -> tuple[Tensor, float]:
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    base = getattr(config, "rope_theta", None) or config.rope_parameters["rope_theta"]
    return 1 / base ** (torch.arange(0, width, 2, device=device).float() / width), 1.0


def _uncached_mask(create: Callable[..., Any], **given: Any) -> Any:
    embeddings = given.get("input_embeds", given.get("inputs_embeds"))
    return create(given["config"], embeddings, given["attention_mask"], None, given["position_ids"])


def _weights_files(name: str, revision: str | None) -> list[Path]:
    index = cached_file(
        name,
        "model.safetensors.index.json",
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
    )
    if index is None:
        return [Path(str(cached_file(name, "model.safetensors", revision=revision)))]
    return list(map(Path, get_checkpoint_shard_files(name, index, revision=revision)[0]))


@contextmanager
def _watching(blocks: Sequence[nn.Module]) -> Iterator[dict[int, list[Tensor]]]:
    """Collect the last position of each block's output, for each time that it runs."""
    seen: dict[int, list[Tensor]] = defaultdict(list)

    def keep(layer: int, _block: nn.Module, _inputs: Any, output: Tensor) -> None:
        seen[layer].append(output[:, -1].clone())

    with ExitStack() as stack:
        for layer, block in enumerate(blocks):
            stack.callback(block.register_forward_hook(partial(keep, layer)).remove)
        yield seen


class Huginn(TokenLoops):
    def __init__(self, model: LanguageModel, seed: int) -> None:
        super().__init__(model, "Huginn", seed)
        self._seed, self.window = seed, model.config.block_size
        with torch.inference_mode():
            ids = torch.tensor([probe_ids(model, min(6, model.config.block_size))])
            ids = ids.to(model.device)
            start = self._first_state(ids, model.module.embed_inputs(ids)[0])
            expected = model.module(ids, input_states=start, num_steps=2).logits[:, -1]
            self.check_against(self.token_loops(ids), 2, expected)

    def _first_state(self, ids: Tensor, embeddings: Tensor) -> Tensor:
        """It is random. Seeding it by the prompt keeps it the same in any batch."""
        starts = []
        for row, prompt in enumerate(ids.tolist()):
            with torch.random.fork_rng(devices=[ids.device] if ids.is_cuda else []):
                torch.manual_seed(derive_seed(self._seed, prompt))
                starts.append(self.model.module.initialize_state(embeddings[row : row + 1]))
        return torch.cat(starts)

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        module, parts = self.model.module, self.model.module.transformer
        blocks = [*parts.prelude, *parts.core_block, *parts.coda] if self.reads_lens else []
        with _watching(blocks) as prelude:
            embeddings = module.embed_inputs(ids)[0]
        state = self._first_state(ids, embeddings)
        while True:
            with _watching(blocks) as seen:
                previous, state = state, module.iterate_one_step(embeddings, state)[0]
                logits = module.predict_from_latents(state).logits[:, -1]
            lens = {n: module.lm_head(parts.ln_f(x)) for n, (x,) in (prelude | seen).items()}
            yield LoopOutput(logits, state[:, -1], previous[:, -1], layer_logits=lens)
            prelude = {}


class Ouro(TokenLoops):
    """It runs all of `total_ut_steps` at once, which is set before it is built."""

    skips_work = False

    def __init__(self, model: LanguageModel) -> None:
        super().__init__(model, "Ouro")
        with torch.inference_mode():
            ids = torch.tensor([probe_ids(model, 6)], device=model.device)
            expected = model.module(input_ids=ids, use_cache=False, exit_at_step=0).logits[:, -1]
            self.check_against(self.token_loops(ids), 1, expected)

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        module, inner = self.model.module, self.model.module.model
        with _watching(inner.layers if self.reads_lens else []) as seen:
            loops = inner(input_ids=ids, use_cache=False)[1]
        for loop, states in enumerate(loops):
            lens = {n: module.lm_head(inner.norm(outputs[loop])) for n, outputs in seen.items()}
            yield LoopOutput(module.lm_head(states[:, -1]), states[:, -1], layer_logits=lens)
