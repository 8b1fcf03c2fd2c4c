"""The tokens that explain 80% of the moving real curves: ours, and a smoothed uniform grid's.

The grid is smoothed as in "Forking Fast": change points by a penalised likelihood, and a Gaussian
kernel within each segment, with the penalty and the width chosen by five-fold held-out likelihood.
That method names no stretch, so it is given ours: the narrowest that its curve moves across by
some size, again and again. It gets the best stride and size, in hindsight, and confirms nothing.
"""

from itertools import pairwise, product, repeat

import numpy as np
from scipy.special import xlogy

from tests import replayed
from tests.benchmarks.scores import figures, in_parallel, real_curves

SEEDS = range(100, 110)
STRIDES, SAMPLES, SIZES = (1, 2, 4), (5, 10, 15, 20, 30, 40, 60, 100, 200, 400), (0.2, 0.25, 0.3)
PENALTIES = WIDTHS = 2.0 ** np.arange(1, 8)
BUDGETS = (800, 1200, 1600, 2000)
FOLDS = 5


def segments(counts):
    """Return [penalties, places]: the number of each place's segment, which has two or more."""
    sums, count = np.vstack([np.zeros(counts.shape[1]), counts.cumsum(axis=0)]), len(counts)
    best, starts = np.full((len(PENALTIES), count + 1), np.inf), {}
    best[:, 0] = 0
    for end in range(2, count + 1):
        pooled = sums[end] - sums[: end - 1]
        costs = best[:, : end - 1] - xlogy(pooled, pooled / pooled.sum(1, keepdims=True)).sum(1)
        starts[end], best[:, end] = costs.argmin(axis=1), costs.min(axis=1) + PENALTIES
    numbers = np.zeros((len(PENALTIES), count), int)
    for row, own in enumerate(numbers):
        end = count
        while end:
            own[starts[end][row] : end], end = end, starts[end][row]
    return numbers


def smoothed(counts, places):
    """Return [penalties, widths, places, answers]."""
    numbers = segments(counts)
    kernels = np.exp(-((places[:, None] - places) ** 2) / (2 * WIDTHS[:, None, None] ** 2))
    is_beside = numbers[:, None, :, None] == numbers[:, None, None, :]
    weights = 1 / counts.shape[1] + (kernels * is_beside) @ counts
    return weights / weights.sum(axis=-1, keepdims=True)


def stretches(curve, size):
    """Yield the narrowest move of that size, and then those on either side of it."""
    for width in range(1, len(curve)):
        moves = curve[width:] - curve[:-width]
        if abs(moves[first := abs(moves).argmax()]) >= size:
            yield first, first + width, int(np.sign(moves[first]))
            yield from stretches(curve[: first + 1], size)
            later = stretches(curve[first + width :], size)
            yield from ((a + first + width, b + first + width, sign) for a, b, sign in later)
            return


def on_a_grid(world, stride, samples):
    """Return a score for each size and seed."""
    kept = sorted({*range(0, len(world.positions), stride), len(world.positions) - 1})
    places, values = np.array(world.positions)[kept], world.values[kept]
    cost, scores = world.cost([0, *np.repeat(places, samples)]), {size: [] for size in SIZES}
    for seed in SEEDS:
        rng, shares = (
            np.random.default_rng([seed, world.row]),
            values / values.sum(1, keepdims=True),
        )
        folds = rng.multinomial(samples // FOLDS, shares, (FOLDS, len(places)))
        counts = folds.sum(axis=0)
        fits = sum((own * np.log(smoothed(counts - own, places))).sum((2, 3)) for own in folds)
        curve = smoothed(counts, places)[np.unravel_index(fits.argmax(), fits.shape)][:, world.gold]
        truth = world.values[:, world.gold]
        error = np.sqrt(((np.interp(world.positions, places, curve) - truth) ** 2).mean())
        for size in SIZES:
            found = [(places[a], places[b], sign, None) for a, b, sign in stretches(curve, size)]
            own = world.score("success", found)
            scores[size].append({k: own[k] for k in GRID_KEYS} | cost | {"error": error})
    return scores


GRID_KEYS = ("traces", "moving", "explained", "findings", "true")


def within(world, budget):
    return [replayed.searched(world, seed, max_rollouts=budget) for seed in SEEDS]


def needed(ladder):
    """Return the mean tokens at which a rising series of figures explains 80%, by interpolation."""
    for low, high in pairwise([{"explained": 0, "tokens": 0}, *ladder]):
        if high["explained"] >= 0.8:
            share = (0.8 - low["explained"]) / (high["explained"] - low["explained"])
            return low["tokens"] + share * (high["tokens"] - low["tokens"])
    return np.inf


def measure():
    if not (worlds := real_curves()):
        return {}
    ours = []
    for budget in BUDGETS:
        scores = in_parallel(within, worlds, repeat(budget))
        ours.append(figures(f"ours, --max-rollouts {budget}", scores))
        if ours[-1]["explained"] >= 0.8:
            break
    grids = {key: [] for key in product(STRIDES, SIZES)}
    for stride, samples in product(STRIDES, SAMPLES):
        if any(needed(grids[stride, size]) == np.inf for size in SIZES):
            scores = in_parallel(on_a_grid, worlds, repeat(stride), repeat(samples))
            for size in SIZES:
                name = f"grid, stride {stride}, {samples} samples, size {size}"
                grids[stride, size].append(figures(name, [own[size] for own in scores]))
    as_true = [
        [f if f["true"] >= 0.97 else f | {"explained": 0} for f in own] for own in grids.values()
    ]
    grid, strict = (min(map(needed, ladders)) for ladders in (grids.values(), as_true))
    print(
        f"Tokens a trace to explain 80%: ours {needed(ours):,.0f}; the grid's {grid:,.0f}, "
        f"or {strict:,.0f} with 97% of its findings true"
    )
    return {"a tenth of the grid's tokens": needed(ours) <= min(grid, strict) / 10}
