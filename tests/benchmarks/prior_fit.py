"""Fits the prior of a drifting curve to real curves, by maximum likelihood."""

from dataclasses import astuple

import numpy as np
from scipy.optimize import minimize

from pts.runners.search.curve import Chain, Curve
from pts.runners.search.prior import Drifting, Grid, Prior

ROLLOUTS = 200  # behind each value of a real curve


def observed(world):
    probs = np.array([world.token_probs[at] for at in world.positions[:-1]])
    values = world.values[:, world.gold]
    others = np.append((values[:-1] - probs * values[1:]) / (1 - probs), values[-1]).clip(0, 1)
    times = (1 - probs) ** 2
    return probs, times / times.sum(), ROLLOUTS * np.stack([1 - others, others], axis=1)


def fitted(worlds):
    data = [observed(world) for world in worlds]

    def loss(logs):
        grid = Grid(Prior(Drifting(*np.exp(logs))), 0.2)
        curves = (Curve(Chain(grid, probs, times), counts, None) for probs, times, counts in data)
        return -sum(np.logaddexp.reduce(curve.log_evidence) for curve in curves)

    start = np.log(astuple(Drifting()))
    best = minimize(loss, start, method="L-BFGS-B", options={"ftol": 1e-4, "eps": 1e-4})
    return Drifting(*(float(f"{value:.2g}") for value in np.exp(best.x)))
