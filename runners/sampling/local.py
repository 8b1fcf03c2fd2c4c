"""The sampler for a model in this process.

Samples that have drawn the same tokens so far share one row of the batch, and a row is dropped
when its samples finish, which makes room for those that wait. Each sample turns its own stream of
uniform numbers into tokens by the inverse CDF, so neither sharing nor batching changes its draws.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
import psutil
import torch
from torch import Tensor

from pts.runners.models.anatomy import logits_agree, probe_ids, replaced_forwards
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.sampling.distribution import candidates, draw
from pts.runners.sampling.packed_weights import packed_forwards
from pts.runners.sampling.plain import CachedDecoder, UncachedDecoder
from pts.runners.sampling.shared_prefix import SharedPrefixDecoder
from pts.runners.sampling.types import Completion, OnStep, Prefix, SamplingSettings, TokenIds
from pts.schema.records import FinishReason

_LARGEST_BATCH = {"cpu": 256, "mps": 256, "cuda": 1024}
_REFILL_AT = 0.75  # samples that start together can share rows, so they do not start one by one


class Decoder(Protocol):
    name: str

    def start(self, prompt: TokenIds, prefixes: Sequence[Prefix]) -> Tensor: ...

    def step(self, tokens: Sequence[int]) -> Tensor: ...

    def reorder(self, parents: Sequence[int]) -> None: ...


class LocalSampler:
    def __init__(
        self,
        model: LanguageModel,
        settings: SamplingSettings,
        *,
        decoder: Decoder | None = None,
        on_tokens: Callable[[int], None] = lambda count: None,
    ) -> None:
        model.refuse_train_mode()
        self._model, self._settings, self._on_tokens = model, settings, on_tokens
        self._forwards = packed_forwards(model)
        with torch.inference_mode(), replaced_forwards(self._forwards):
            self.decoder = decoder or _fastest_exact_decoder(model)

    def sample(
        self,
        prompt: TokenIds,
        requests: Sequence[tuple[Prefix, int]],
        *,
        batch_size: int | None = None,
        on_step: OnStep = lambda finished: None,
    ) -> list[Completion]:
        samples = [_Sample(n, *request, self._settings) for n, request in enumerate(requests)]
        for sample in samples:
            prefix = sample.prefix
            sample.stopped = prefix.length > 0 and prefix.trace[prefix.length - 1] in self._stops
        # Short prefixes have the longest way to go, so they start first.
        groups = sorted(
            _by_prefix(s for s in samples if not s.is_finished), key=lambda g: g[0].prefix.length
        )
        size = batch_size or len(samples)
        if isinstance(self.decoder, SharedPrefixDecoder):
            queues = [[sample for group in groups for sample in group]] if groups else []
        else:
            queues = [g[n : n + size] for g in groups for n in range(0, len(g), size)]
        with (
            torch.inference_mode(),
            replaced_forwards(self._forwards),
            explain_out_of_memory("--batch-size"),
        ):
            for queue in queues:
                self._generate(prompt, deque(queue), size, on_step)
        return [sample.completion() for sample in samples]

    def forget_prefills(self) -> None:
        """Drop the stored prefills, which an edit to the model's states would outdate."""
        if isinstance(self.decoder, SharedPrefixDecoder):
            self.decoder = SharedPrefixDecoder(self._model)

    @property
    def _stops(self) -> frozenset[int]:
        return self._model.stop_ids

    def _generate(
        self, prompt: TokenIds, waiting: deque["_Sample"], size: int, on_step: OnStep
    ) -> None:
        decoder, rows = self.decoder, _take(waiting, size)
        prefixes = [row[0].prefix for row in rows]
        if isinstance(decoder, SharedPrefixDecoder):
            logits = decoder.start(prompt, prefixes, [row[0].prefix for row in _by_prefix(waiting)])
        else:
            logits = decoder.start(prompt, prefixes)
        while True:
            children = self._draw(logits, rows)
            on_step({s.index: s.completion() for row in rows for s in row if s.is_finished})
            if not children and not waiting:
                return
            order = _keeping_places(list(children))
            parents, tokens = [parent for parent, _ in order], [token for _, token in order]
            if parents != list(range(len(rows))):
                decoder.reorder(parents)
            rows = [children[child] for child in order]
            if waiting and (live := sum(map(len, rows))) <= _REFILL_AT * size:
                assert isinstance(decoder, SharedPrefixDecoder)
                newcomers = _take(waiting, size - live)
                tokens += decoder.admit([row[0].prefix for row in newcomers])
                rows += newcomers
            logits = decoder.step(tokens)

    def _draw(
        self, logits: Tensor, rows: list[list["_Sample"]]
    ) -> dict[tuple[int, int], list["_Sample"]]:
        """Give each sample a token. Return those that go on, by their row and that token."""
        live = [(index, sample) for index, row in enumerate(rows) for sample in row]
        tokens, probs = draw(
            *candidates(logits, self._settings),
            torch.tensor([index for index, _ in live], device=logits.device),
            torch.tensor([sample.next_uniform() for _, sample in live], device=logits.device),
        )
        self._on_tokens(len(live))
        children: dict[tuple[int, int], list[_Sample]] = {}
        for (row, sample), token, prob in zip(live, tokens.tolist(), probs.tolist(), strict=True):
            sample.token_ids.append(token)
            sample.token_probs.append(prob)
            sample.stopped = token in self._stops
            if not sample.is_finished:
                children.setdefault((row, token), []).append(sample)
        return children


class _Sample:
    def __init__(self, index: int, prefix: Prefix, seed: int, settings: SamplingSettings) -> None:
        self.index, self.prefix = index, prefix
        self.token_ids: list[int] = []
        self.token_probs: list[float] = []
        self.stopped = False
        self._budget = settings.max_new_tokens - prefix.length
        self.next_uniform = np.random.default_rng(seed).random

    @property
    def is_finished(self) -> bool:
        return self.stopped or len(self.token_ids) >= self._budget

    def completion(self) -> Completion:
        reason: FinishReason = "stop" if self.stopped else "length"
        return Completion(tuple(self.token_ids), tuple(self.token_probs), reason)


def _by_prefix(samples: Iterable[_Sample]) -> list[list[_Sample]]:
    groups: dict[Prefix, list[_Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.prefix, []).append(sample)
    return list(groups.values())


def _take(waiting: deque[_Sample], count: int) -> list[list[_Sample]]:
    return _by_prefix(waiting.popleft() for _ in range(min(count, len(waiting))))


def automatic_batch_size(model: LanguageModel, settings: SamplingSettings, longest: int) -> int:
    """Return how many rollouts of up to `longest` tokens fit in a third of free memory."""
    config, device = model.config, model.device
    heads = getattr(config, "num_attention_heads", None) or 1
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    kv_width = (getattr(config, "num_key_value_heads", None) or heads) * head_width
    per_token = 2 * config.num_hidden_layers * kv_width * model.module.dtype.itemsize
    per_row = per_token * longest + config.vocab_size * (12 if settings.top_k else 40)
    free = (
        torch.cuda.mem_get_info(device)[0]
        if device.type == "cuda"
        else psutil.virtual_memory().available
    )
    # A power of two, so that small changes in free memory do not change the batches.
    fitting = 1 << (max(1, int(free // 3 // per_row)).bit_length() - 1)
    return min(fitting, _LARGEST_BATCH[device.type])


def _keeping_places(children: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Order (parent row, token) pairs so that as few rows as possible have to be copied."""
    in_place: dict[int, tuple[int, int]] = {}
    displaced = []
    for child in children:
        if child[0] < len(children) and child[0] not in in_place:
            in_place[child[0]] = child
        else:
            displaced.append(child)
    return [in_place.get(row) or displaced.pop() for row in range(len(children))]


def _fastest_exact_decoder(model: LanguageModel) -> Decoder:
    """Return the first decoder that gives the logits of the model's plain forward pass."""
    ids = tuple(probe_ids(model, 8))

    def trial(decoder: Decoder) -> Tensor:
        first = decoder.start(ids[:2], [Prefix(ids[2:5], 2)])
        decoder.reorder([0, 0])
        second = decoder.step(ids[4:6])
        decoder.reorder([1])
        return torch.cat([first, second, decoder.step(ids[6:7])])

    reference = UncachedDecoder(model)
    expected = trial(reference)
    for build in (SharedPrefixDecoder, CachedDecoder):
        # An architecture can fail a faster path in any way. The manifest names the path taken.
        with suppress(Exception):
            decoder = build(model)
            if logits_agree(trial(decoder), expected, dtype=model.module.dtype):
                return decoder
    return reference
