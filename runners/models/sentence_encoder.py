"""A text encoder with mean pooling; by default that of the Thought Anchors paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from pts.runners.models.sources import downloaded_commit, loading

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 256  # from its sentence_bert_config.json, as is the mean pooling
_BATCH = 64

Encoding = dict[str, list[int]]


class SentenceEncoder:
    def __init__(self, name: str = ENCODER, revision: str | None = None) -> None:
        with loading(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
            self.module: Any = AutoModel.from_pretrained(
                name, revision=revision, dtype=torch.float32
            ).eval()
        self.commit = downloaded_commit(name, revision)
        self.revision = f"{name}@{self.commit}"

    def tokenize(self, *columns: Sequence[str], cut_at: int | None = None) -> list[Encoding]:
        """Tokenize texts or, given two columns, pairs of them."""
        found = self._tokenizer(
            *map(list, columns), truncation=bool(cut_at), max_length=cut_at, verbose=False
        )
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def pool(self, encodings: Sequence[Encoding]) -> torch.Tensor:
        """Return the mean of each one's token states: [texts, width]."""
        inputs = self._tokenizer.pad(list(encodings), return_tensors="pt").to(self.module.device)
        mask = inputs["attention_mask"][..., None]
        states: torch.Tensor = self.module(**inputs).last_hidden_state * mask
        return states.sum(dim=1) / mask.sum(dim=1).to(states.dtype)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return unit vectors. A long text is cut."""
        encodings = self.tokenize(texts, cut_at=_MAX_TOKENS)
        means = [self.pool(encodings[n : n + _BATCH]) for n in range(0, len(texts), _BATCH)]
        return torch.nn.functional.normalize(torch.cat(means), dim=-1).numpy()
