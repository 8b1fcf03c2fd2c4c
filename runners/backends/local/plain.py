"""Decoding for the architectures that `shared_prefix` cannot serve. All rows have one length."""

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from pts.runners.backend import Edit, TokenIds
from pts.runners.backends.local.editing import Editor
from pts.runners.models.loading import LanguageModel

_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class CachedDecoder:
    """Prefills once, then steps with the model's own cache."""

    name = "model_cache"

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._editor = model, Editor(model)
        self._argument = next(
            a for a in _CACHE_ARGUMENTS if a in _arguments(model.module.__class__)
        )

    def start(self, rows: Sequence[TokenIds], edits: Sequence[Edit | None] = ()) -> Tensor:
        self._cache: Any = None
        self._edits, self._length = edits or [None] * len(rows), 0
        return self._forward(rows)

    def step(self, tokens: Sequence[int]) -> Tensor:
        return self._forward([[token] for token in tokens])

    def reorder(self, parents: Sequence[int]) -> None:
        self._edits = [self._edits[parent] for parent in parents]
        self._cache.reorder_cache(torch.tensor(parents, device=self._model.device))

    def _forward(self, token_ids: Sequence[Sequence[int]]) -> Tensor:
        ids = torch.tensor(token_ids, device=self._model.device)
        positions = self._length + torch.arange(ids.shape[1], device=ids.device)[None]
        self._length += ids.shape[1]
        with self._editor.of_rows(self._edits, positions):
            logits, output = last_logits(
                self._model, input_ids=ids, use_cache=True, **{self._argument: self._cache}
            )
        self._cache = next(value for value in output.values() if isinstance(value, Cache))
        return logits


class UncachedDecoder:
    """Runs each whole sequence again at every step. It is slow, and right for any model."""

    name = "no_cache"

    def __init__(self, model: LanguageModel) -> None:
        self._model, self._editor = model, Editor(model)

    def start(self, rows: Sequence[TokenIds], edits: Sequence[Edit | None] = ()) -> Tensor:
        known, self._edits = [row[:-1] for row in rows], edits or [None] * len(rows)
        self._ids = torch.tensor(known, dtype=torch.long, device=self._model.device)
        return self.step([row[-1] for row in rows])

    def step(self, tokens: Sequence[int]) -> Tensor:
        self._ids = torch.cat([self._ids, self._ids.new_tensor(tokens)[:, None]], dim=1)
        positions = torch.arange(self._ids.shape[1], device=self._ids.device)[None]
        with self._editor.of_rows(self._edits, positions):
            return last_logits(self._model, input_ids=self._ids, use_cache=False)[0]

    def reorder(self, parents: Sequence[int]) -> None:
        self._ids, self._edits = self._ids[list(parents)], [self._edits[row] for row in parents]


def last_logits(model: LanguageModel, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the [rows, vocabulary] logits at the last position, and the model's output."""
    if "logits_to_keep" in _arguments(model.module.__class__):
        inputs["logits_to_keep"] = 1
    output = model.module(**inputs)
    return output.logits[:, -1], output


@cache
def _arguments(architecture: Any) -> frozenset[str]:
    return frozenset(inspect.signature(architecture.forward).parameters)
