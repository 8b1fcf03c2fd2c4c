"""The sampler for a model in this process.

Samples that have drawn the same tokens so far share one row of the batch, and a row is dropped
when its samples finish, which makes room for those that wait. Each sample turns its own stream of
uniform numbers into tokens by the inverse CDF, so neither sharing nor batching changes its draws.
A sample that starts on a trace needs no row until it leaves it: one pass gives the odds along it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TypeVar

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn.functional import pad

from pts.runners.backend import Completion, Edit, Prefix, Request, TokenIds
from pts.runners.backends.local.distribution import candidates, draw
from pts.runners.backends.local.packed_weights import packed_forwards
from pts.runners.backends.local.plain import CachedDecoder, UncachedDecoder
from pts.runners.backends.local.shared_prefix import SharedPrefixDecoder, Start
from pts.runners.models.anatomy import logits_agree, probe_ids, replaced_forwards
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.settings import SamplingSettings

Decoder = SharedPrefixDecoder | CachedDecoder | UncachedDecoder
OnStep = Callable[[Mapping[int, Completion]], None]
"""Hears, by request index, of completions as they finish. What it raises ends the call."""

_K = TypeVar("_K")
_LARGEST_BATCH = {"cpu": 256, "mps": 256, "cuda": 1024}
_MOST_CANDIDATES, _TRACES_KEPT = 256, 64
_REFILL_AT = 0.75  # samples that start together can share rows, so they do not start one by one


class _Sample:
    def __init__(self, index: int, request: Request) -> None:
        self.index, self.request = index, request
        self.start = Start(request.prompt, request.prefix, edit=request.edit)
        self.given = deque(request.suffix)
        """The end of its context, which is yet to be fed."""
        self.token_ids: list[int] = []
        self.token_probs: list[float] = []
        self.stopped = False
        self.next_uniform = np.random.default_rng(request.seed).random

    @property
    def is_finished(self) -> bool:
        return self.stopped or len(self.token_ids) >= self.request.room

    def completion(self) -> Completion:
        ids, probs = tuple(self.token_ids), tuple(self.token_probs)
        return Completion(ids, probs, "stop" if self.stopped else "length")


class LocalSampler:
    def __init__(
        self,
        model: LanguageModel,
        *,
        decoder: Decoder | None = None,
        on_tokens: Callable[[int], None] = lambda count: None,
    ) -> None:
        model.refuse_train_mode()
        self._model, self._on_tokens = model, on_tokens
        self._forwards = packed_forwards(model)
        with self.running():
            self.decoder = decoder or _fastest_exact_decoder(model)
        self._along = lru_cache(_TRACES_KEPT)(_candidates_along)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Its decoder is to be called within this."""
        with torch.inference_mode(), replaced_forwards(self._forwards):
            yield

    def sample(
        self,
        requests: Sequence[Request],
        *,
        batch_size: int | None = None,
        on_step: OnStep = lambda finished: None,
    ) -> list[Completion]:
        """Complete requests that share their distribution, at most `batch_size` at a time."""
        samples = [_Sample(*numbered) for numbered in enumerate(requests)]
        size, decoder = batch_size or len(samples), self.decoder
        with self.running(), explain_out_of_memory("--batch-size"):
            if isinstance(decoder, SharedPrefixDecoder):
                self._follow_traces(samples, decoder, on_step)
                # Short prefixes have the longest way to go, so they start first.
                groups = _grouped((s for s in samples if not s.is_finished), _start_of)
                starts = sorted(groups, key=lambda start: start.prefix.length)
                waiting = deque(sample for start in starts for sample in groups[start])
                if first := _take(waiting, size):
                    logits = decoder.start(list(first), starts)
                    self._generate(logits, list(first.values()), waiting, size, on_step)
            else:
                ordered = sorted(samples, key=lambda sample: len(sample.request.context))
                for first_of_wave in range(0, len(ordered), size):
                    rows = _from_the_shortest(ordered[first_of_wave : first_of_wave + size])
                    logits = decoder.start([ids for ids, _ in rows], [edit for _, edit in rows])
                    self._generate(logits, list(rows.values()), deque(), size, on_step)
        return [sample.completion() for sample in samples]

    def _follow_traces(
        self, samples: Sequence[_Sample], decoder: SharedPrefixDecoder, on_step: OnStep
    ) -> None:
        sampling = samples[0].request.sampling.model_copy(update={"max_new_tokens": None})
        if (sampling.top_k or self._model.config.vocab_size) > _MOST_CANDIDATES:
            return
        on_one = (
            s
            for s in samples
            if 0 < s.start.prefix.length < len(s.start.prefix.trace) and not s.given
        )
        for (prompt, trace, edit), live in _grouped(
            on_one, lambda s: (s.start.prompt, s.start.prefix.trace, s.start.edit)
        ).items():
            odds, own = self._along(decoder, prompt, trace, edit, sampling), live
            while live:
                places = [s.request.prefix.length + len(s.token_ids) for s in live]
                self._extend(live, [place - 1 for place in places], *odds)
                for sample, place in zip(live, places, strict=True):
                    if (token := sample.token_ids[-1],) != trace[place : place + 1]:
                        sample.start = Start(prompt, Prefix(trace, place), token, edit)
                live = [s for s in live if s.start.token is None and not s.is_finished]
            on_step({s.index: s.completion() for s in own if s.is_finished})

    def _extend(self, live: Sequence[_Sample], rows: list[int], ids: Tensor, probs: Tensor) -> None:
        """Give each sample a token from its row of the candidates."""
        uniforms = torch.tensor([sample.next_uniform() for sample in live], device=ids.device)
        tokens, chances = draw(ids, probs, torch.tensor(rows, device=ids.device), uniforms)
        self._on_tokens(len(live))
        for sample, token, prob in zip(live, tokens.tolist(), chances.tolist(), strict=True):
            sample.token_ids.append(token)
            sample.token_probs.append(prob)
            sample.stopped = token in self._model.stop_ids

    def _generate(
        self,
        logits: Tensor,
        rows: list[list[_Sample]],
        waiting: deque[_Sample],
        size: int,
        on_step: OnStep,
    ) -> None:
        decoder = self.decoder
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
                tokens += decoder.admit(list(newcomers))
                rows += newcomers.values()
            logits = decoder.step(tokens)

    def _draw(
        self, logits: Tensor, rows: list[list[_Sample]]
    ) -> dict[tuple[int, int], list[_Sample]]:
        """Give each sample a token. Return those that go on, by their row and that token."""
        children: dict[tuple[int, int], list[_Sample]] = {}
        live = []
        for index, row in enumerate(rows):
            for sample in row:
                if sample.given:
                    children.setdefault((index, sample.given.popleft()), []).append(sample)
                else:
                    live.append((index, sample))
        if not live:
            return children
        odds = candidates(logits, live[0][1].request.sampling)
        self._extend([sample for _, sample in live], [index for index, _ in live], *odds)
        for index, sample in live:
            if not sample.is_finished:
                children.setdefault((index, sample.token_ids[-1]), []).append(sample)
        return children


def _start_of(sample: _Sample) -> Start:
    return sample.start


def _candidates_along(
    decoder: SharedPrefixDecoder,
    prompt: TokenIds,
    trace: TokenIds,
    edit: Edit | None,
    sampling: SamplingSettings,
) -> tuple[Tensor, Tensor]:
    """Return the [tokens, k] ids and probabilities of what may follow each of a trace's tokens."""
    chunks = [candidates(logits, sampling) for logits in decoder.logits_along(prompt, trace, edit)]
    width = max(ids.shape[1] for ids, _ in chunks)  # ties make some wider
    ids, probs = (
        torch.cat([pad(part, (0, width - part.shape[1])) for part in side])
        for side in zip(*chunks, strict=True)
    )
    return ids, probs


def _grouped(samples: Iterable[_Sample], key: Callable[[_Sample], _K]) -> dict[_K, list[_Sample]]:
    groups: dict[_K, list[_Sample]] = {}
    for sample in samples:
        groups.setdefault(key(sample), []).append(sample)
    return groups


def _take(waiting: deque[_Sample], count: int) -> dict[Start, list[_Sample]]:
    return _grouped((waiting.popleft() for _ in range(min(count, len(waiting)))), _start_of)


def _from_the_shortest(
    samples: Sequence[_Sample],
) -> dict[tuple[TokenIds, Edit | None], list[_Sample]]:
    """Start all at one length, and feed the longer contexts the rest as if it were drawn.

    Then no row needs padding or a mask, which a layer that keeps a state of its own may not heed.
    """
    length = min(len(sample.request.context) for sample in samples)
    for sample in samples:
        sample.given = deque(sample.request.context[length:])
    return _grouped(samples, lambda sample: (sample.request.context[:length], sample.request.edit))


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
        if isinstance(decoder, SharedPrefixDecoder):
            first = decoder.start([Start(ids[:2], Prefix(ids[2:5], 2)), Start(ids[3:7], Prefix())])
        else:
            first = decoder.start([ids[:4], ids[3:7]])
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
