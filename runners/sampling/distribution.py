"""The next-token distribution after temperature and truncation, and draws from it."""

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.sampling.plain import UncachedDecoder
from pts.runners.sampling.types import Prefix, SamplingSettings, TokenIds


def candidates(logits: Tensor, settings: SamplingSettings) -> tuple[Tensor, Tensor]:
    """Turn [rows, vocabulary] logits into [rows, k] token ids and probabilities, likeliest first.

    Top-k runs first, so that top-p sorts k values and not the vocabulary.
    """
    logits = logits.float()
    if settings.temperature == 0:
        values, ids = logits.max(dim=-1, keepdim=True)
    else:
        values, ids = _top_k(logits, settings.top_k or logits.shape[-1])
    probs = torch.softmax((values - values[:, :1]) / (settings.temperature or 1.0), dim=-1)
    if probs.isnan().any():
        raise PtsError("the model's logits are not finite; try --dtype fp32 or bf16")
    dropped = probs < settings.min_p * probs[:, :1]
    if settings.top_p < 1:
        dropped |= probs.cumsum(dim=-1) - probs >= settings.top_p
    probs = probs.masked_fill(dropped, 0.0)
    return ids, probs / probs.sum(dim=-1, keepdim=True)


@torch.inference_mode()
def next_tokens(
    model: LanguageModel, context: TokenIds, settings: SamplingSettings
) -> dict[int, float]:
    """Return every token that the sampler could draw after `context`, likeliest first."""
    with explain_out_of_memory():
        ids, probs = candidates(UncachedDecoder(model).start(context, [Prefix()]), settings)
    return {i: p for i, p in zip(ids[0].tolist(), probs[0].tolist(), strict=True) if p > 0}


def draw(ids: Tensor, probs: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return a token and its probability for each sample, given its row and its uniform number."""
    cumulative = probs.cumsum(dim=-1)[rows]  # [samples, k]
    choice = (cumulative <= uniforms[:, None] * cumulative[:, -1:]).sum(dim=-1)
    # Rounding must not reach a token that was truncated away.
    choice = torch.minimum(choice, (probs > 0).sum(dim=-1)[rows] - 1)
    return ids[rows, choice], probs[rows, choice]


def _top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Keep the k largest logits and, like transformers, any that tie with the last of them."""
    if k >= logits.shape[-1]:
        values, ids = logits.sort(dim=-1, descending=True, stable=True)
        return values, ids
    values, ids = logits.topk(k + 1, dim=-1)
    floor = values[:, k - 1 : k]
    if (values[:, k:] == floor).any():
        values, ids = logits.topk(int((logits >= floor).sum(dim=-1).max()), dim=-1)
    return values.masked_fill(values < floor, -torch.inf), ids
