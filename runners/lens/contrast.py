"""Permutation tests on what a lens read in the traces of each question.

Whole traces are exchanged within their question. Each p-value is against the largest statistic over
all layers and tokens, so that the chance of any false claim is 5% however many are tried.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pts.runners.bootstrap import in_parts
from pts.runners.lens.tracking import Reading

PERMUTATIONS = 1999
GOLD = -1
"""Stands for each question's own gold answer, among the tokens."""

_TOKENS_TRIED, _TOKENS_SHOWN = 1024, 5

Questions = Sequence[Sequence[Reading]]


class Result(NamedTuple):
    layer_index: int
    token_id: int | None
    questions: int
    traces: int
    effect: float
    p_value: float


def right_against_wrong(questions: Questions, rng: np.random.Generator) -> Iterator[Result]:
    """Yield the tokens that differ most at each layer. An effect is positive if right ones lead."""
    groups = [[r for r in own if r.success is not None] for own in questions]
    groups = [own for own in groups if len({r.success for r in own}) == 2]
    if not groups:
        return
    tokens, levels = _commonest([reading for own in groups for reading in own])
    starts = np.cumsum([0, *map(len, groups)])
    signs, variance = [], np.zeros(levels.shape[1:])
    for own, part in zip(groups, np.split(levels, starts[1:-1]), strict=True):
        outcomes = np.array([reading.success for reading in own], float)
        signs.append(outcomes - outcomes.mean())
        part -= part.mean(axis=0)
        variance += (signs[-1] ** 2).sum() * (part**2).sum(axis=0) / (len(own) - 1)
    scaled = (levels / np.sqrt(variance + 1e-12)).reshape(len(levels), -1).astype(np.float32)
    observed, largest = np.abs(np.concatenate(signs) @ scaled).reshape(variance.shape), []
    for part in in_parts(PERMUTATIONS, scaled.shape[1]):
        shuffled = np.hstack([rng.permuted(np.tile(own, (len(part), 1)), axis=1) for own in signs])
        largest.append(np.abs(shuffled.astype(np.float32) @ scaled).max(axis=1))
    effects = np.tensordot(np.concatenate(signs), levels, 1) / (np.concatenate(signs) ** 2).sum()
    for layer, row in enumerate(observed):
        for column in np.argsort(-row, kind="stable")[:_TOKENS_SHOWN]:
            size, p_value = effects[layer, column], p_of(row[column], np.concatenate(largest))
            yield Result(
                layer, int(tokens[layer][column]), len(groups), len(levels), float(size), p_value
            )


def own_answers(questions: Questions, rng: np.random.Generator) -> Iterator[Result]:
    """Does a layer favour the answer that its trace will give, over those of the other traces?"""
    groups = [[r for r in own if r.answer is not None] for own in questions]
    groups = [own for own in groups if len({r.answer for r in own}) > 1]
    if not groups:
        return
    sums = np.zeros((1 + PERMUTATIONS, len(groups[0][0].answer_levels)))  # the first is observed
    for own in groups:
        levels, answers = (
            np.array([r.answer_levels for r in own]),
            np.array([r.answer for r in own]),
        )
        orders = np.vstack([answers, rng.permuted(np.tile(answers, (PERMUTATIONS, 1)), axis=1)])
        sums += (levels - levels.mean(axis=0))[np.arange(len(own)), :, orders].sum(axis=1)
    scaled, traces = sums / (sums.std(axis=0) + 1e-6), sum(map(len, groups))
    for layer, (size, statistic) in enumerate(zip(sums[0] / traces, scaled[0], strict=True)):
        yield Result(
            layer, None, len(groups), traces, float(size), p_of(statistic, scaled[1:].max(axis=1))
        )


def p_of(statistic: float, largest: Any) -> float:
    """Rounding must not part a statistic from its equals."""
    return (1 + int((largest >= statistic - 1e-4).sum())) / (1 + len(largest))


def _commonest(readings: Sequence[Reading]) -> tuple[list[list[int]], Any]:
    """Return each layer's tokens, chosen with no look at outcomes, and [traces, layers, tokens]."""
    layers = len(readings[0].levels)
    tokens, levels = [], np.zeros((len(readings), layers, 1 + _TOKENS_TRIED))
    for layer in range(layers):
        ids = np.array([reading.token_ids[layer] for reading in readings])
        own = np.array([reading.levels[layer] for reading in readings])
        totals = np.bincount(ids.ravel(), own.ravel(), minlength=_TOKENS_TRIED)
        chosen = np.argsort(-totals, kind="stable")[:_TOKENS_TRIED]
        columns = np.zeros(len(totals), int)  # what is not chosen lands on the gold's, until below
        columns[chosen] = 1 + np.arange(_TOKENS_TRIED)
        np.put_along_axis(levels[:, layer], columns[ids], own, axis=1)
        levels[:, layer, 0] = [reading.answer_levels[layer, 0] for reading in readings]
        tokens.append([GOLD, *chosen.tolist()])
    return tokens, levels
