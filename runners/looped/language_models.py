"""Transformers causal models as looped models: one split in three, and those that loop natively."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pts.errors import PtsError, brief
from pts.runners.backends.local.plain import last_logits
from pts.runners.looped.protocol import LoopOutput
from pts.runners.models.anatomy import Anatomy, logits_agree, probe_ids
from pts.runners.models.loading import LanguageModel
from pts.runners.models.text import decode
from pts.schema.ids import digest

# The setting that counts each native architecture's loops.
NATIVE_LOOP_COUNTS = {
    "dory": "n_recurrent_loops",
    "hrm_text": "H_cycles",
    "inkling2_loop_text": "loop_num_passes",
}


class TokenLoops(ABC):
    """Reads each answer as one token at a prompt's last position."""

    batch_size = 8
    train_max_depth: int | None = None
    train_depths: list[int] | None = None
    """Where training left out some depths below the greatest."""
    skips_work = True
    """Whether stopping after loop t costs t loops, so that its latency means something."""
    reads_lens = False
    is_chat = False
    """Whether the answer opens a reply, where no space comes before it."""

    def __init__(self, model: LanguageModel, *identity: Any) -> None:
        self.model, self.window = model, model.context_window
        self.revision = f"{model.revision}+{digest(*identity)[:16]}"
        self.answer_ids = lru_cache(maxsize=64)(self._answer_ids)
        self.encode: Callable[[str], Sequence[int]] = self.as_written

    @abstractmethod
    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        """Yield whole-vocabulary logits. Each argument is [prompts, tokens], from `inputs`."""

    def as_written(self, text: str) -> Sequence[int]:
        ids: list[int] = self.model.tokenizer(text, add_special_tokens=False)["input_ids"]
        return ids

    def inputs(self, prompt: str) -> tuple[Sequence[int], ...]:
        """Return the ids that the model reads, and any others that its heads do."""
        return (self.encode(prompt),)

    def loops(self, prompts: Sequence[str], answers: Sequence[str]) -> Iterator[LoopOutput]:
        answer_ids, encoded = self.answer_ids(tuple(answers)), list(map(self.inputs, prompts))
        # Prompts of one length run together. Padding would need masks, which Huginn ignores.
        rows: dict[tuple[int, ...], list[int]] = {}
        for row, inputs in enumerate(encoded):
            lengths = tuple(map(len, inputs))
            if not lengths[0] or max(lengths) > (self.window or max(lengths)):
                raise PtsError(
                    f"a prompt has {max(lengths)} tokens, and the model reads 1 to {self.window}"
                )
            rows.setdefault(lengths, []).append(row)
        order = torch.tensor([row for group in rows.values() for row in group]).argsort()
        streams = [self._stream([encoded[row] for row in group]) for group in rows.values()]
        for outputs in zip(*streams, strict=False):
            parts = {name: [vars(own)[name] for own in outputs] for name in vars(outputs[0])}
            joined = {name: _joined(own, order) for name, own in parts.items()}
            layers = joined["layer_logits"] or {}
            joined["layer_logits"] = {layer: x[:, answer_ids] for layer, x in layers.items()}
            joined["layer_tokens"] = {
                layer: [decode(self.model.tokenizer, [top]) for top in x.argmax(dim=1).tolist()]
                for layer, x in layers.items()
            }
            yield LoopOutput(**joined | {"logits": joined["logits"][:, answer_ids]})

    def _stream(self, inputs: Sequence[tuple[Sequence[int], ...]]) -> Iterator[LoopOutput]:
        parts, device = zip(*inputs, strict=True), self.model.device
        return self.token_loops(*(torch.tensor(p, dtype=torch.long, device=device) for p in parts))

    def _answer_ids(self, answers: tuple[str, ...]) -> list[int]:
        unknown = self.model.tokenizer.unk_token_id
        for space in ("",) if self.is_chat else (" ", ""):
            encoded = [self.as_written(space + answer) for answer in answers]
            single = [ids[0] for ids in encoded if len(ids) == 1 and ids[0] != unknown]
            if len(set(single)) == len(answers):
                return single
            # After a prompt, the space is expected. Only a tokenizer that joins none goes without.
            if single:
                break
        raise PtsError(f"each of the answers {brief(answers, 100)} must be one token, and its own")

    @torch.inference_mode()
    def check_against(self, ours: Iterator[LoopOutput], loop: int, expected: Tensor) -> None:
        actual = next(itertools.islice(ours, loop - 1, None)).logits
        if not logits_agree(actual, expected, dtype=self.model.module.dtype):
            name = type(self.model.module).__name__
            raise PtsError(f"cannot loop {name}: run in parts, it does not give its own logits")


def _joined(parts: Sequence[Any], order: Tensor) -> Any:
    """Put one field of several batches back into the prompts' order."""
    if isinstance(parts[0], Mapping):
        return {key: _joined([part[key] for part in parts], order) for key in parts[0]}
    return None if parts[0] is None else torch.cat(list(parts))[order]


class SplitModel(TokenLoops):
    """Blocks before `start` run once, those up to `end` loop, and the rest read out each loop.

    Positions stay the same, the input is not fed in again, and a readout is never fed back. With
    `fixed_prompt`, every block sees the other positions as they were in loop 1.
    """

    bridge: Callable[[Tensor, Tensor], Tensor] | None = None
    """From the answer's state, and its state before any loop, to the next loop's input."""

    def __init__(
        self,
        model: LanguageModel,
        start: int,
        end: int,
        *,
        fixed_prompt: bool,
        adapter_hash: str | None = None,
    ) -> None:
        super().__init__(model, "SplitModel", start, end, fixed_prompt, adapter_hash)
        self.anatomy = Anatomy(model)
        if not 0 <= start < end <= self.anatomy.num_layers:
            raise PtsError(
                f"cannot loop over blocks {start} up to {end}: "
                f"{model.model_id} has {self.anatomy.num_layers}, numbered from 0"
            )
        self._start, self._end, self._fixed_prompt = start, end, fixed_prompt
        self.unembed: Callable[[Tensor], Tensor] = self.anatomy.unembed
        with torch.inference_mode():
            ids = torch.tensor([probe_ids(model, 6)], device=model.device)
            expected = last_logits(model, input_ids=ids, use_cache=False)[0]
            self.check_against(SplitModel.token_loops(self, ids), 1, expected)

    def prelude_state(self, ids: Tensor) -> Tensor:
        """Return the [prompts, width] state at the last position, before any loop."""
        hidden, blocks = self.anatomy.separate_blocks(ids)
        for block in blocks[: self._start]:
            hidden = block(hidden)
        return hidden[:, -1]

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        hidden, blocks = self.anatomy.separate_blocks(ids)
        first_inputs: dict[int, Tensor] = {}
        lens: dict[int, Tensor] = {}

        def through(layers: range, states: Tensor) -> Tensor:
            for layer in layers:
                if self._fixed_prompt and layer >= self._start:
                    states = _with_last(first_inputs.setdefault(layer, states), states[:, -1])
                states = blocks[layer](states)
                if self.reads_lens:
                    lens[layer] = self.unembed(states[:, -1])
            return states

        given = through(range(self._start), hidden)
        first = previous = given[:, -1]
        while True:
            hidden = through(range(self._start, self._end), given)
            logits = self.unembed(through(range(self._end, len(blocks)), hidden)[:, -1])
            yield LoopOutput(logits, hidden[:, -1], previous, layer_logits=dict(lens))
            lens.clear()
            previous = hidden[:, -1]
            given = _with_last(hidden, self.bridge(previous, first)) if self.bridge else hidden


def _with_last(states: Tensor, last: Tensor) -> Tensor:
    return torch.cat([states[:, :-1], last[:, None].to(states.dtype)], dim=1)


class OnePass(TokenLoops):
    """An ordinary model as it is, which gives one loop."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__(model, "OnePass")

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
        yield LoopOutput(last_logits(self.model, input_ids=ids, use_cache=False)[0])


class NativeLoops(TokenLoops):
    """Runs the model again with each loop count, so loop t costs t loops."""

    skips_work = False

    def __init__(self, model: LanguageModel) -> None:
        super().__init__(model, "NativeLoops")

    def token_loops(self, ids: Tensor, *others: Tensor) -> Iterator[LoopOutput]:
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
