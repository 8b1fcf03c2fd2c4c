"""What is believed of a curve before any rollout: how often it moves, and how far.

A curve is a reversible Markov process on a grid of levels, which runs for one unit of time along
its trace. The levels are even in arcsin √V, where one rollout tells as much at any level. There
are two kinds of curve, and the rollouts say which kind a trace has.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRIFTING, STEPPING = 0, 1

_CELLS_IN_A_THRESHOLD = 4  # at a V of one half, where they are widest
_FEWEST_CELLS, _MOST_CELLS = 32, 80
_MASS_AT_AN_END = 0.025


@dataclass(frozen=True)
class Drifting:
    """Fitted by maximum likelihood to curves of two 8B models; see docs/benchmarks.md."""

    creep: float = 0.022
    """The variance that arcsin √V gathers over a trace, in moves too small to tell apart."""
    moves: float = 4.9
    """How many larger moves a trace makes."""
    size: float = 0.17
    """Their standard deviation."""
    rest: float = 4.9
    """How many times longer a curve stays at 0 or 1 than at a level between."""
    reach: float = 0.39
    """How far from 0 and 1 that holds, in arcsin √V."""


@dataclass(frozen=True)
class Prior:
    drifting: Drifting = Drifting()
    stepping_share: float = 0.7
    """The chance that the curve is of the other kind: level, but for jumps to anywhere."""
    jumps: float = 3.0


ON_POLICY = Prior()
OFF_POLICY = Prior(stepping_share=0.9, jumps=5.0)
"""V is a martingale only along the model's own text. Along other text it can swing more freely."""


class Grid:
    """A prior on the levels that a threshold needs. Axis k is the kind of curve."""

    def __init__(self, prior: Prior, threshold: float) -> None:
        cells = math.ceil(math.pi / 2 * _CELLS_IN_A_THRESHOLD / threshold)
        angles = np.linspace(0, math.pi / 2, min(max(cells, _FEWEST_CELLS), _MOST_CELLS) + 1)
        self.levels: Array = np.round(np.sin(angles) ** 2, 12)
        self.edges: Array = np.concatenate([[0], (self.levels[1:] + self.levels[:-1]) / 2, [1]])
        self.shares = np.array([1 - prior.stepping_share, prior.stepping_share])
        kinds = _drifting(prior.drifting, angles), _stepping(prior.jumps, np.diff(self.edges))
        masses, flows = map(np.stack, zip(*kinds, strict=True))
        self.usual: Array = masses / masses.sum(axis=1, keepdims=True)
        """[k, level]: where a curve is, with nothing else known."""
        self._roots = np.sqrt(masses)[:, :, None]
        flows -= flows.sum(axis=2, keepdims=True) * np.eye(len(angles))
        self._rates, self._modes = np.linalg.eigh(flows / self._roots / self._roots.mT)

    def kernels(self, times: Array) -> Array:
        """Return [k, time, from, to]: the chance of each level, so much time away from another."""
        decays = np.exp(self._rates[:, None, None, :] * times[:, None, None])
        left, right = self._modes / self._roots, (self._modes * self._roots).mT
        kernels: Array = np.maximum((left[:, None] * decays) @ right[:, None], 1e-12)
        return kernels

    def likelihood(self, counts: Array) -> Array:
        """Turn [rows, 2] misses and hits into [rows, levels], with a largest of 1."""
        rates = np.clip(self.levels, 0.001, 0.999)  # the cell at 0 holds rates that are nearly 0
        logs = counts @ np.log([1 - rates, rates])
        likelihood: Array = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-100
        return likelihood


grid_of = cache(Grid)


def _drifting(kind: Drifting, angles: Array) -> tuple[Array, Array]:
    """Return each level's mass, and the flow between two, which is the same each way."""
    cell, apart = angles[1], np.abs(angles[:, None] - angles)
    masses = 1 + kind.rest * np.exp(-np.minimum(angles, angles[::-1]) / kind.reach)
    creeps = np.isclose(apart, cell) * kind.creep / (2 * cell**2)
    spread = kind.size / math.sqrt(2)
    return masses, creeps + kind.moves * np.exp(-apart / spread) * cell / (2 * spread)


def _stepping(jumps: float, widths: Array) -> tuple[Array, Array]:
    masses = widths.copy()
    masses[[0, -1]] += _MASS_AT_AN_END
    return masses, jumps * np.outer(masses, masses) / masses.sum()
