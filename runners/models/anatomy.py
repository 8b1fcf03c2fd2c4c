"""Reads, edits and unembeds the block outputs of any transformers causal model.

No final norm or head is looked up by name. To unembed a state, the model's own forward pass runs
with its blocks replaced by that state, so whatever follows them (a norm under any name, a logit
scale, a soft cap) is applied. A check against the model's real output guards the method.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pts.errors import PtsError
from pts.runners.models.loading import LanguageModel


class _DeepEnoughError(Exception):
    """Ends a forward pass once the deepest wanted block has run."""


class Anatomy:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._blocks_name, self._blocks = self._find_blocks()
        self._check_against_real_output()

    @property
    def num_layers(self) -> int:
        return len(self._blocks)

    def layer_name(self, layer: int) -> str:
        return f"{self._blocks_name}.{layer}"

    @torch.inference_mode()
    def block_outputs(
        self, token_ids: Sequence[int], *, layers: Sequence[int], positions: Sequence[int]
    ) -> Tensor:
        """Return [layers, positions, width] from one forward pass."""
        states: dict[int, Tensor] = {}

        def keep(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
            states[layer] = _hidden(output)[0, list(positions)]
            if layer == max(layers):
                raise _DeepEnoughError

        ids = torch.tensor([token_ids[: max(positions) + 1]], device=self._model.device)
        with self._hooks(layers, keep), suppress(_DeepEnoughError):
            self._model.module(input_ids=ids, use_cache=False)
        return torch.stack([states[layer] for layer in layers])

    @torch.enable_grad()
    def differentiable_outputs(self, ids: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """Return the [batch, positions, width] outputs of `layers`, and then of the last block.

        The graph begins at the lowest of them.
        """
        states: dict[int, Tensor] = {}
        last = self.num_layers - 1

        def keep(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> Any:
            hidden = _hidden(output)
            states[layer] = hidden if states else hidden.detach().requires_grad_()
            if layer == last:
                raise _DeepEnoughError
            return _with_hidden(output, states[layer])

        with self._hooks(sorted({*layers, last}), keep), suppress(_DeepEnoughError):
            self._model.module(input_ids=ids, use_cache=False)
        return [states[layer] for layer in (*layers, last)]

    @torch.inference_mode()
    def unembed(self, states: Tensor) -> Tensor:
        """Turn [rows, width] into [rows, vocabulary] logits, as if the last block gave them."""
        return self._unembed(states)

    @torch.enable_grad()
    def unembedding_direction(self, token_id: int) -> Tensor:
        """Return the [width] direction that a token's logit reads, the final norm's gain included.

        At a state of zero a norm is linear, so the gradient there is that direction.
        """
        embeddings = self._model.module.get_input_embeddings().weight
        state = embeddings.new_zeros(1, self.width).requires_grad_()
        # Scaled down, as the norm's slope at zero would overflow half precision.
        (gradient,) = torch.autograd.grad(self._unembed(state)[0, token_id] / 64, state)
        direction: Tensor = gradient[0].float()
        return direction

    def changing(
        self, layers: Sequence[int], change: Callable[[int, Tensor], Tensor]
    ) -> AbstractContextManager[None]:
        """Pass these blocks' [rows, tokens, width] outputs through `change`, for a while."""
        return self._hooks(
            layers,
            lambda layer, _, __, output: _with_hidden(output, change(layer, _hidden(output))),
        )

    def _unembed(self, states: Tensor) -> Tensor:
        hidden = states[:, None]
        output = hidden if self._extra_outputs is None else (hidden, *self._extra_outputs)
        ids = torch.zeros(len(states), 1, dtype=torch.long, device=states.device)
        with replaced_forwards(dict.fromkeys(self._blocks, lambda *_, **__: output)):
            logits: Tensor = self._model.module(input_ids=ids, use_cache=False).logits
        return logits[:, 0].float()

    def separate_blocks(self, ids: Tensor) -> tuple[Tensor, list[Callable[[Tensor], Tensor]]]:
        """Return the first block's input for `ids`, and each block as a function of its input.

        A pass that skips the blocks records the masks and positions that the model gives each.
        """
        inputs: list[Tensor] = []
        blocks: list[Callable[[Tensor], Tensor]] = []

        def record(block: nn.Module, *arguments: Any, **options: Any) -> Any:
            hidden = arguments[0] if arguments else options.pop("hidden_states")
            inputs.append(hidden)
            blocks.append(lambda states: _hidden(block(states, *arguments[1:], **options)))
            if len(blocks) == self.num_layers:
                raise _DeepEnoughError
            return hidden if self._extra_outputs is None else (hidden, *self._extra_outputs)

        recorders = {block: partial(record, block) for block in self._blocks}
        with replaced_forwards(recorders), suppress(_DeepEnoughError):
            self._model.module(input_ids=ids, use_cache=False)
        return inputs[0], blocks

    @contextmanager
    def _hooks(self, layers: Sequence[int], hook: Callable[..., Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in layers:
                handle = self._blocks[layer].register_forward_hook(partial(hook, layer))
                stack.callback(handle.remove)
            yield

    def _find_blocks(self) -> tuple[str, nn.ModuleList]:
        count = getattr(self._model.config, "num_hidden_layers", None)
        stacks = [
            (name, module)
            for name, module in self._model.module.named_modules()
            if isinstance(module, nn.ModuleList) and len(module) == count
        ]
        if not stacks:
            raise self._unsupported("it has no list of num_hidden_layers blocks")
        return max(stacks, key=lambda stack: sum(p.numel() for p in stack[1].parameters()))

    @torch.inference_mode()
    def _check_against_real_output(self) -> None:
        calls: list[tuple[int, Any]] = []
        layers = list(range(self.num_layers))
        with self._hooks(layers, lambda layer, _, __, output: calls.append((layer, output))):
            ids = torch.tensor([probe_ids(self._model, 4)], device=self._model.device)
            expected = self._model.module(input_ids=ids, use_cache=False).logits[0]
        if [layer for layer, _ in calls] != layers:
            raise self._unsupported("its blocks do not each run once, in order")
        last = calls[-1][1]
        self.width: int = _hidden(last).shape[-1]
        self._extra_outputs = None if isinstance(last, Tensor) else [None] * (len(last) - 1)
        failure = self._unsupported("its last block's output does not unembed to its logits")
        try:
            actual = self.unembed(_hidden(last)[0])
            if not logits_agree(actual, expected, dtype=self._model.module.dtype):
                raise failure
        except (RuntimeError, TypeError, IndexError, AttributeError) as error:
            raise failure from error

    def _unsupported(self, reason: str) -> PtsError:
        architecture = type(self._model.module).__name__
        return PtsError(f"cannot read hidden states from {architecture}: {reason}")


@contextmanager
def replaced_forwards(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Give modules other forward functions for a while, and leave the model as it was."""
    originals = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, original in originals.items():
            vars(module).pop("forward", None)
            if original is not None:
                vars(module)["forward"] = original


def probe_ids(model: LanguageModel, count: int) -> list[int]:
    """Return fixed, varied token ids for checking one way of running a model against another."""
    vocabulary: int = model.module.get_input_embeddings().weight.shape[0]
    return [(11 + 37 * index * (index + 3)) % min(vocabulary, 5000) for index in range(count)]


def logits_agree(actual: Tensor, expected: Tensor, *, dtype: torch.dtype) -> bool:
    """Say whether two computations of the same logits differ by no more than rounding."""
    if actual.shape != expected.shape:
        return False
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    actual, expected = (x.float().nan_to_num(neginf=0.0) for x in (actual, expected))
    spread = (expected - expected.mean(-1, keepdim=True)).norm(dim=-1)
    return bool(((actual - expected).norm(dim=-1) <= tolerance * spread + 1e-5).all())


def _hidden(output: Any) -> Tensor:
    hidden: Tensor = output if isinstance(output, Tensor) else output[0]
    return hidden


def _with_hidden(output: Any, hidden: Tensor) -> Any:
    return hidden if isinstance(output, Tensor) else (hidden, *output[1:])
