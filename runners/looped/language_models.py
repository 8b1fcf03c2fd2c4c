"""Transformers causal models as looped models: one split in three, and those that loop natively."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pts.errors import PtsError, brief
from pts.runners.backends.local.plain import last_logits
from pts.runners.looped.protocol import LoopOutput
from pts.runners.models.anatomy import Anatomy, logits_agree, probe_ids
from pts.runners.models.loading import LanguageModel
from pts.schema.ids import derive_seed, digest

# The setting that counts each native architecture's loops.
NATIVE_LOOP_COUNTS = {
    "dory": "n_recurrent_loops",
    "hrm_text": "H_cycles",
    "inkling2_loop_text": "loop_num_passes",
}


class TokenLoops(ABC):
    """Encodes prompts as they are, and reads each answer as one token at the last position."""

    batch_size = 8
    train_max_depth: int | None = None
    train_depths: list[int] | None = None
    """Where training left out some depths below the greatest."""
    skips_work = True
    """Whether stopping after loop t costs t loops, so that its latency means something."""

    def __init__(self, model: LanguageModel, *identity: Any) -> None:
        self.model = model
        self.revision = f"{model.revision}+{digest(type(self).__name__, *identity)[:16]}"
        self.answer_ids = lru_cache(maxsize=64)(self._answer_ids)

    @abstractmethod
    def token_loops(self, ids: Tensor) -> Iterator[LoopOutput]:
        """Yield whole-vocabulary logits for [prompts, tokens] ids of one length."""

    def loops(self, prompts: Sequence[str], answers: Sequence[str]) -> Iterator[LoopOutput]:
        answer_ids, window = self.answer_ids(tuple(answers)), self.model.context_window
        encoded = self.model.tokenizer(list(prompts), add_special_tokens=False)["input_ids"]
        # Prompts of one length run together. Padding would need masks, which Huginn ignores.
        rows: dict[int, list[int]] = {}
        for row, ids in enumerate(encoded):
            if not ids or (window is not None and len(ids) > window):
                raise PtsError(f"a prompt has {len(ids)} tokens, and the model reads 1 to {window}")
            rows.setdefault(len(ids), []).append(row)
        order = torch.tensor([row for group in rows.values() for row in group]).argsort()
        batches = [torch.tensor([encoded[row] for row in group]) for group in rows.values()]
        streams = [self.token_loops(ids.to(self.model.device)) for ids in batches]
        for outputs in zip(*streams, strict=False):
            parts = [[getattr(output, f.name) for output in outputs] for f in fields(LoopOutput)]
            logits, *rest = (None if part[0] is None else torch.cat(part)[order] for part in parts)
            assert logits is not None
            yield LoopOutput(logits[:, answer_ids], *rest)

    def _answer_ids(self, answers: tuple[str, ...]) -> list[int]:
        tokenizer = self.model.tokenizer
        for space in (" ", ""):
            encoded = [tokenizer(space + a, add_special_tokens=False)["input_ids"] for a in answers]
            single = [
                ids[0] for ids in encoded if len(ids) == 1 and ids[0] != tokenizer.unk_token_id
            ]
            if space and len(set(single)) == len(answers):
                return single
            # After a prompt, the space is expected. Only a tokenizer that joins none goes without.
            if space and single:
                break
            if len(set(single)) == len(answers):
                return single
        raise PtsError(f"each of the answers {brief(answers, 100)} must be one token, and its own")


class SplitModel(TokenLoops):
    """Blocks before `start` run once, those up to `end` loop, and the rest read out each loop.

    Positions stay the same, the input is not fed in again, and a readout is never fed back. With
    `fixed_prompt`, every block sees the other positions as they were in loop 1.
    """

    def __init__(
        self,
        model: LanguageModel,
        start: int,
        end: int,
        *,
        fixed_prompt: bool,
        stop_head: Callable[[Tensor], Tensor] | None = None,
        adapter_hash: str | None = None,
    ) -> None:
        super().__init__(model, start, end, fixed_prompt, adapter_hash)
        self.anatomy = Anatomy(model)
        if not 0 <= start < end <= self.anatomy.num_layers:
            raise PtsError(
                f"cannot loop over blocks {start} up to {end}: "
                f"{model.model_id} has {self.anatomy.num_layers}, numbered from 0"
            )
        self._start, self._end = start, end
        self._fixed_prompt, self._stop_head = fixed_prompt, stop_head
        with torch.inference_mode():
            ids = torch.tensor([probe_ids(model, 6)], device=model.device)
            expected = last_logits(model, input_ids=ids, use_cache=False)[0]
            if not logits_agree(
                next(self.token_loops(ids)).logits, expected, dtype=model.module.dtype
            ):
                name = type(model.module).__name__
                raise PtsError(f"cannot split {name}: one loop does not give its own logits")

    def token_loops(self, ids: Tensor) -> Iterator[LoopOutput]:
        hidden, blocks = self.anatomy.separate_blocks(ids)
        first_inputs: dict[int, Tensor] = {}

        def through(layers: range, states: Tensor) -> Tensor:
            for layer in layers:
                if self._fixed_prompt and layer >= self._start:
                    prompt = first_inputs.setdefault(layer, states)[:, :-1]
                    states = torch.cat([prompt, states[:, -1:]], dim=1)
                states = blocks[layer](states)
            return states

        hidden = through(range(self._start), hidden)
        while True:
            previous, hidden = hidden[:, -1], through(range(self._start, self._end), hidden)
            logits = self.anatomy.unembed(through(range(self._end, len(blocks)), hidden)[:, -1])
            stop_logit = self._stop_head(hidden[:, -1].float())[:, 0] if self._stop_head else None
            yield LoopOutput(logits, hidden[:, -1], previous, stop_logit)


class NativeLoops(TokenLoops):
    """Runs the model again with each loop count, so loop t costs t loops."""

    skips_work = False

    def token_loops(self, ids: Tensor) -> Iterator[LoopOutput]:
        config = self.model.config
        name = NATIVE_LOOP_COUNTS[config.model_type]
        built_with = getattr(config, name)
        for count in itertools.count(1):
            setattr(config, name, count)
            try:
                logits = last_logits(self.model, input_ids=ids, use_cache=False)[0]
            except (IndexError, KeyError) as error:
                raise PtsError(f"this model has weights for only {built_with} loops") from error
            finally:
                setattr(config, name, built_with)
            yield LoopOutput(logits)


class Huginn(TokenLoops):
    def __init__(self, model: LanguageModel, seed: int) -> None:
        super().__init__(model, seed)
        self._seed = seed

    def token_loops(self, ids: Tensor) -> Iterator[LoopOutput]:
        module = self.model.module
        embeddings, starts = module.embed_inputs(ids)[0], []
        # The first state is random. Seeding it by the prompt keeps it the same in any batch.
        for row, prompt in enumerate(ids.tolist()):
            with torch.random.fork_rng(devices=[ids.device] if ids.is_cuda else []):
                torch.manual_seed(derive_seed(self._seed, prompt))
                starts.append(module.initialize_state(embeddings[row : row + 1]))
        state = torch.cat(starts)
        while True:
            previous, state = state, module.iterate_one_step(embeddings, state)[0]
            logits = module.predict_from_latents(state).logits[:, -1]
            yield LoopOutput(logits, state[:, -1], previous[:, -1])


class Ouro(TokenLoops):
    """It runs all of `total_ut_steps` at once, which is set before it is built."""

    skips_work = False

    def token_loops(self, ids: Tensor) -> Iterator[LoopOutput]:
        module = self.model.module
        for states in module.model(input_ids=ids, use_cache=False)[1]:
            yield LoopOutput(module.lm_head(states[:, -1]), states[:, -1])
