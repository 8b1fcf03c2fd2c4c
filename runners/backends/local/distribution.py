"""The next-token distribution after temperature and truncation, and draws from it."""

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.backend import Edit, Scores, TokenIds
from pts.runners.backends.local.plain import UncachedDecoder
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.settings import USUAL_ORDER, SamplingSettings

_SCORED_TOGETHER = 128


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
    for cut in settings.truncation_order or USUAL_ORDER:
        if cut == "min_p" and settings.min_p:
            probs = probs.masked_fill(probs < settings.min_p * probs[:, :1], 0.0)
        elif cut == "top_p" and settings.top_p < 1:
            # Before top-k, its mass is a share of the whole vocabulary's.
            is_first = (settings.truncation_order or USUAL_ORDER)[0] == cut and settings.temperature
            whole = _mass_of_all(logits, values, settings) if is_first else probs.sum(-1, True)
            probs = probs.masked_fill(probs.cumsum(dim=-1) - probs >= settings.top_p * whole, 0.0)
    return ids, probs / probs.sum(dim=-1, keepdim=True)


@torch.inference_mode()
def next_tokens(
    model: LanguageModel, context: TokenIds, settings: SamplingSettings, edit: Edit | None = None
) -> dict[int, float]:
    """Return every token that the sampler could draw after `context`, likeliest first."""
    with explain_out_of_memory():
        ids, probs = candidates(UncachedDecoder(model).start([context], [edit]), settings)
    return {i: p for i, p in zip(ids[0].tolist(), probs[0].tolist(), strict=True) if p > 0}


@torch.inference_mode()
def scores_of(
    anatomy: Anatomy, prompt: TokenIds, generated: TokenIds, settings: SamplingSettings
) -> Scores:
    """It takes one forward pass, and holds the logits of only a few positions at a time."""
    positions = range(len(prompt) - 1, len(prompt) + len(generated) - 1)
    probs, log_probs = list[float](), list[float]()
    with explain_out_of_memory():
        (states,) = anatomy.block_outputs(
            prompt + generated, layers=[anatomy.num_layers - 1], positions=positions
        )
        written = torch.tensor(generated, device=states.device)[:, None]
        for own, tokens in zip(
            *(t.split(_SCORED_TOGETHER) for t in (states, written)), strict=True
        ):
            logits = anatomy.unembed(own)
            ids, chances = candidates(logits, settings)
            probs += (chances * (ids == tokens)).sum(dim=-1).tolist()
            log_probs += logits.log_softmax(dim=-1).gather(1, tokens)[:, 0].tolist()
    return Scores(probs, log_probs)


def draw(ids: Tensor, probs: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return a token and its probability for each sample, given its row and its uniform number."""
    own = probs[rows]  # [samples, k]
    cumulative = own.cumsum(dim=-1)
    choice = (cumulative <= uniforms[:, None] * cumulative[:, -1:]).sum(dim=-1)
    # Rounding must not reach a token that was truncated away.
    choice = torch.minimum(choice, (own > 0).sum(dim=-1) - 1)
    return ids[rows, choice], probs[rows, choice]


def _mass_of_all(logits: Tensor, kept: Tensor, settings: SamplingSettings) -> Tensor:
    """Return [rows, 1]: the whole vocabulary's mass, where that of the kept logits is 1."""
    whole, part = ((x / settings.temperature).logsumexp(-1, keepdim=True) for x in (logits, kept))
    return (whole - part).exp()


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
