"""`--format stepwise` on the real curves that move, beside OmegaPRM's and Math-Shepherd's labels.

A step is truly good if the curve after it is at least 0.5. Every step counts, labelled or not.
"""

import random
from dataclasses import replace

import numpy as np

from pts.exports.stepwise import labelled_steps
from pts.schema.records import SuccessCurve
from tests import replayed, simulation
from tests.benchmarks.scores import in_parallel, real_curves

SEEDS = range(100, 105)


def ours(world, seed):
    rows, cost = replayed.search(world, seed)
    (curve,) = (row for row in rows if isinstance(row, SuccessCurve))
    starts = tuple(len(simulation.PROMPT) + at for at in world.positions[:-1])
    steps = labelled_steps(replace(world.trace, step_starts=starts), curve, threshold=0.5)
    return steps["labels"], cost["tokens"]


def right_answers(world, step, rng, each=8):
    """Return how many of a step's rollouts are right, and their tokens."""
    ends = [world.leave(world.positions[step + 1], rng) for _ in range(each)]
    return sum(answer == world.gold for _, answer, _ in ends), sum(end[2] for end in ends)


def math_shepherd(world, seed, least, each=8):
    rng = random.Random(seed)
    counts = [right_answers(world, step, rng, each) for step in range(len(world.positions) - 1)]
    return [right >= least for right, _ in counts], sum(tokens for _, tokens in counts)


def omega_prm(world, seed):
    """A right trace is good throughout. Any other is good up to its first step with no success."""
    rng, steps, spent = random.Random(seed), len(world.positions) - 1, 0
    low, high = (steps, steps) if world.final == world.gold else (0, steps - 1)
    while low < high:
        right, tokens = right_answers(world, middle := (low + high) // 2, rng)
        low, high, spent = (
            (middle + 1, high, spent + tokens) if right else (low, middle, spent + tokens)
        )
    return [step < low for step in range(steps)], spent


METHODS = {
    "pts": ours,
    "OmegaPRM's binary search": omega_prm,
    "Math-Shepherd, any of 8 right": lambda *given: math_shepherd(*given, least=1),
    "Math-Shepherd, half of 8 right": lambda *given: math_shepherd(*given, least=4),
    "The same, half of 26 right": lambda *given: math_shepherd(*given, least=13, each=26),
}


def counts_of(world):
    """Return, for each method: good steps labelled so, good steps, the same of bad, and tokens."""
    is_good, counts = world.values[1:, world.gold] >= 0.5, np.zeros((len(METHODS), 5))
    for row, method in zip(counts, METHODS.values(), strict=True):
        for seed in SEEDS:
            labels, tokens = method(world, 1000 * seed + world.row if method is not ours else seed)
            is_right = np.array(labels) == is_good
            row += (
                *(f(side) for side in (is_right[is_good], is_right[~is_good]) for f in (sum, len)),
                tokens,
            )
    return counts


def balanced(counts):
    return (counts[..., 0] / counts[..., 1] + counts[..., 2] / counts[..., 3]) / 2


def measure():
    if not (worlds := [world for world in real_curves() if world.fewest_steps("success")]):
        return {}
    counts = np.array(in_parallel(counts_of, worlds))
    picks = np.random.default_rng(0).integers(len(worlds), size=(2000, len(worlds)))
    lows, highs = np.quantile(balanced(counts[picks].sum(axis=1)), [0.025, 0.975], axis=0)
    totals = counts.sum(axis=0)
    print(f"{len(worlds)} moving traces, {totals[0, [1, 3]] / len(SEEDS)} good and bad steps")
    for name, own, low, high in zip(METHODS, totals, lows, highs, strict=True):
        tokens = own[4] / len(worlds) / len(SEEDS)
        print(
            f"{name:32} {balanced(own):.3f} [{low:.3f}, {high:.3f}], {tokens:,.0f} tokens a trace"
        )
    for name, chosen in {
        "by token": [world.track == "token" for world in worlds],
        "by sentence": [world.track == "sentence" for world in worlds],
        "the held-out half": [world.row % 4 > 0 for world in worlds],
    }.items():
        print(f"{name}:", balanced(counts[chosen].sum(axis=0)).round(3))
    return {"a balanced accuracy of 92%": balanced(totals[0]) >= 0.92}
