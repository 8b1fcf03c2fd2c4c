"""Directions in a model's states: between two sets of texts, or pivots and their rivals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pts.errors import PtsError
from pts.runners.backend import TokenIds
from pts.runners.backends.local.distribution import next_tokens
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.loading import LanguageModel, explain_out_of_memory
from pts.runners.settings import SamplingSettings
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse

Directions = dict[int, tuple[Tensor, float]]
"""By layer: a [width] vector, and the mean norm of the states behind it."""

_PIVOTS = """
    select distinct
        traces.token_ids[:pivots.position + 1] as token_ids,
        pivots.is_positive,
        traces.answer is not null and trim(pivots.label) <> ''
        and contains(traces.answer, trim(pivots.label))
        and not contains(
            traces.text[length(pivots.context || pivots.label) + 1:], traces.answer
        ) as states_answer
    from pivotal_tokens as pivots
    inner join stored.traces as traces using (trace_id)
    where pivots.run_id = ? and not pivots.is_set_aside
    order by all"""


class Pivot(NamedTuple):
    token_ids: TokenIds
    """Its context, and then itself."""
    is_positive: bool


def pivots_of(warehouse: Warehouse, run_id: str) -> tuple[list[Pivot], int]:
    """Return a run's standing pivots, and how many are left out because they state the answer.

    Such a token's direction would only be that of one answer.
    """
    with open_views(warehouse, ["pivotal_tokens"], [run_id]) as connection:
        rows = fetch(connection, _PIVOTS, run_id)
    stating = {tuple(row["token_ids"]) for row in rows if row["states_answer"]}
    pivots = dict.fromkeys(Pivot(tuple(row["token_ids"]), row["is_positive"]) for row in rows)
    if not (kept := [pivot for pivot in pivots if pivot.token_ids not in stating]):
        only = f", but for {len(stating)} that only state the answer" * bool(stating)
        raise PtsError(f"run {run_id[:12]} has no pivotal token to build a direction from{only}")
    return kept, len(stating)


def matched_pairs(
    model: LanguageModel, pivots: Iterable[Pivot]
) -> tuple[list[TokenIds], list[TokenIds]]:
    """Return the better and the worse of each pivot and the likeliest other token in its place."""
    two, better, worse = SamplingSettings(temperature=1, top_k=2, top_p=1), [], []
    for ids, is_positive in pivots:
        others = [token for token in next_tokens(model, ids[:-1], two) if token != ids[-1]]
        for rival in ((*ids[:-1], token) for token in others[:1]):
            better.append(ids if is_positive else rival)
            worse.append(rival if is_positive else ids)
    return better, worse


def mean_difference(
    anatomy: Anatomy,
    positive: Sequence[TokenIds],
    negative: Sequence[TokenIds],
    layers: Sequence[int],
) -> Directions:
    """Each text is read at its last token."""
    means, norms = [], torch.zeros(len(layers))
    for texts in (positive, negative):
        total = torch.zeros(len(layers), anatomy.width)
        for ids in texts:
            with explain_out_of_memory():
                states = anatomy.block_outputs(ids, layers=layers, positions=[len(ids) - 1])
            total += (own := states[:, 0].float().cpu())
            norms += own.norm(dim=-1) / (len(positive) + len(negative))
        means.append(total / max(1, len(texts)))
    if not (difference := means[0] - means[1]).isfinite().all():
        raise PtsError("the model's hidden states are not finite; try --dtype fp32")
    if not difference.any():
        raise PtsError("the two sides have the same states, so there is no direction between them")
    return {layer: (difference[n], float(norms[n])) for n, layer in enumerate(layers)}
