"""The figures of replayed curves, each with a 95% interval from resampling the curves."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from tests import replayed

RATIOS = {
    "explained": ("explained", "moving"),
    "true": ("true", "findings"),
    "curve error": ("error", "traces"),
    "band covers": ("covered", "traces"),
    "cost": ("cost", "traces"),
    "rollouts": ("rollouts", "traces"),
    "tokens": ("tokens", "traces"),
    "moving but still": ("moving but still", "moving"),
    "quiet and still": ("quiet and still", "quiet"),
    "unresolved": ("unresolved", "traces"),
}


def real_curves():
    if replayed.CURVES.exists():
        return replayed.read_curves()
    print(
        f"skipped: the outside data set {replayed.CURVES.parent.name} is not beside this checkout"
    )
    return []


def in_parallel(function, *arguments):
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(function, *arguments))


def figures(name, scores):
    """`scores` has, for each curve, a score for each seed. Print the figures, and return them."""
    totals = {key: np.array([sum(s[key] for s in own) for own in scores]) for key in scores[0][0]}
    picks = np.random.default_rng(0).integers(len(scores), size=(2000, len(scores)))
    found, words = {}, []
    for figure, (above, below) in RATIOS.items():
        if above in totals:
            found[figure] = totals[above].sum() / max(1, totals[below].sum())
            again = totals[above][picks].sum(axis=1) / totals[below][picks].sum(axis=1).clip(1)
            form = ",.0f" if found[figure] > 1 else ".3f"
            low, high = (format(edge, form) for edge in np.quantile(again, [0.025, 0.975]))
            words.append(f"{figure} {found[figure]:{form}} [{low}, {high}]")
    print(f"{name}, {totals['findings'].sum()} findings:", ", ".join(words), flush=True)
    return found


def targets_of_success(name, found):
    return {
        f"{name}: 85% of moving traces explained": found["explained"] >= 0.85,
        f"{name}: 97% of findings true": found["true"] >= 0.97,
        f"{name}: a curve error of at most 0.045": found["curve error"] <= 0.045,
        f"{name}: the band covers 90%": found["band covers"] >= 0.9,
        f"{name}: at most 350 full rollouts": found["cost"] <= 350,
        f"{name}: at most 5% of moving traces still": found["moving but still"] <= 0.05,
        f"{name}: 80% of quiet traces still": found["quiet and still"] >= 0.8,
    }
