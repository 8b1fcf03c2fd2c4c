"""A linear probe from a layer's states to the measured chance of success, on held-out questions.

The control knows how far into its trace a state is, and the question's baseline. The probe adds the
state, under a ridge penalty that spares the control. The test flips each question's gain.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from pts.runners.bootstrap import FEWEST_CLUSTERS
from pts.runners.lens.contrast import PERMUTATIONS, Questions, Result, p_of

_FOLDS = 5
_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
"""For each row, on states of unit variance."""


class Errors(NamedTuple):
    """Mean squared errors on one held-out question, by what the prediction knew."""

    question_index: int
    layer_index: int
    of_mean: float
    of_position: float
    of_baseline: float
    of_control: float
    of_states: float
    of_probe: float


def held_out_errors(questions: Questions, rng: np.random.Generator) -> list[Errors]:
    readings = [(n, r) for n, own in enumerate(questions) for r in own if len(r.points)]
    numbers = np.unique([number for number, _ in readings])
    if len(numbers) < FEWEST_CLUSTERS:
        return []
    owners = np.concatenate([np.full(len(r.points), number) for number, r in readings])
    points = np.concatenate([r.points for _, r in readings])
    folds = (rng.permutation(len(numbers)) % _FOLDS)[np.searchsorted(numbers, owners)]
    values, found = points[:, 2], []
    plain = np.zeros((4, len(values)))
    for fold in range(_FOLDS):
        train, test = folds != fold, folds == fold
        plain[0, test], plain[2, test] = values[train].mean(), points[test, 1]
        plain[1, test] = _smooth(points[train, :1], values[train]).predict(points[test, :1])
        plain[3, test] = _control(points, values, train)[test]
    for layer in range(len(readings[0][1].states)):
        states, probed = (
            np.concatenate([r.states[layer] for _, r in readings]),
            np.zeros((2, len(values))),
        )
        for fold in range(_FOLDS):
            train, check = folds != fold, folds == (fold + 1) % _FOLDS
            control, rest = (
                _control(points, values, train),
                states - _control(points, states, train),
            )
            probed[0, ~train] = _ridge(states, values, train, check)[~train]
            probed[1, ~train] = (control + _ridge(rest, values - control, train, check))[~train]
        errors = (np.vstack([plain, probed]).clip(0, 1) - values) ** 2
        found += [
            Errors(int(n), layer, *errors[:, owners == n].mean(axis=1).tolist()) for n in numbers
        ]
    return found


def beats_the_control(
    errors: Sequence[Errors], traces: int, rng: np.random.Generator
) -> Iterator[Result]:
    """An effect is the mean squared error that the states save."""
    layers = len({row.layer_index for row in errors})
    if layers:
        gains = np.array([row.of_control - row.of_probe for row in errors]).reshape(layers, -1)
        scaled = gains / (np.linalg.norm(gains, axis=1, keepdims=True) + 1e-6)
        largest = (rng.choice([-1, 1], (PERMUTATIONS, gains.shape[1])) @ scaled.T).max(axis=1)
        for layer, own in enumerate(gains):
            yield Result(
                layer, None, len(own), traces, float(own.mean()), p_of(scaled[layer].sum(), largest)
            )


def _smooth(inputs: Any, values: Any) -> Any:
    return make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(inputs, values)


def _control(points: Any, targets: Any, train: Any) -> Any:
    share, baseline, _ = points.T
    inputs = np.stack([baseline, share, share**2, share * baseline, share**2 * baseline], axis=1)
    return Ridge(0.1).fit(inputs[train], targets[train]).predict(inputs)


def _ridge(states: Any, targets: Any, train: Any, check: Any) -> Any:
    """Predict every row, with the penalty that does best on the `check` questions."""
    spread = states[train].std(axis=0)
    scaled = (states - states[train].mean(axis=0)) / (spread + 1e-3 * spread.mean() + 1e-9)

    def predicted(rows: Any, penalty: float) -> Any:
        return Ridge(penalty * rows.sum()).fit(scaled[rows], targets[rows]).predict(scaled)

    errors = [((predicted(train & ~check, p) - targets)[check] ** 2).mean() for p in _PENALTIES]
    return predicted(train, _PENALTIES[int(np.argmin(errors))])
