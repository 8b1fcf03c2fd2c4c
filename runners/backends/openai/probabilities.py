"""The sampler's probabilities, from a server's list of the likeliest tokens before truncation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pts.runners.backend import UNKNOWN_PROB
from pts.runners.settings import USUAL_ORDER, SamplingSettings

_MOST_UNLISTED = 0.005
"""A larger doubt about the weight of the tokens past the list leaves a probability unknown."""


def truncated(
    weights: NDArray[np.float64], unlisted: float, sampling: SamplingSettings
) -> tuple[NDArray[np.float64], float]:
    """Truncate descending weights after temperature. Return them, and what is left unlisted."""
    for cut in sampling.truncation_order or USUAL_ORDER:
        total, kept = weights.sum() + unlisted, np.ones(len(weights), bool)
        if cut == "top_k" and 0 < sampling.top_k <= len(weights):
            kept, unlisted = np.arange(len(weights)) < sampling.top_k, 0
        elif cut == "top_p":
            kept = weights.cumsum() - weights < sampling.top_p * total
            unlisted = (
                max(0, sampling.top_p * total - weights.sum()) if sampling.top_p < 1 else unlisted
            )
        elif cut == "min_p":
            kept = weights >= sampling.min_p * weights[0]
            unlisted *= bool(kept[-1])
        weights = weights * kept
    return weights, unlisted


def sampled_prob(
    prob: float, listed: Sequence[float], sampling: SamplingSettings, *, is_tempered: bool
) -> float:
    """Return a drawn token's probability after temperature and truncation, if the list tells it."""
    if not listed or not prob:
        return UNKNOWN_PROB
    power = 1 if is_tempered else 1 / sampling.temperature
    raw, rest = np.array(listed) / listed[0], max(0.0, 1 - sum(listed)) / listed[0]
    # Under a temperature of 1, no unlisted token shrinks less than the last listed one.
    bounds = (
        (rest, rest) if power == 1 else (0, rest * raw[-1] ** (power - 1) if power > 1 else 1e9)
    )
    totals = []
    for unlisted in bounds:
        weights, left = truncated(raw**power, unlisted, sampling)
        is_cut_past_the_list = sampling.top_k > len(listed) or sampling.min_p
        totals += [weights.sum() + left, weights.sum() + left * (not is_cut_past_the_list)]
    if max(totals) > min(totals) * (1 + _MOST_UNLISTED):
        return UNKNOWN_PROB
    found = float((prob / listed[0]) ** power / min(totals))
    return 1.0 if found > 1 - 1e-6 else found
