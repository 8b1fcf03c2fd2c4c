import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pts.runners.backend import Prefix
from pts.runners.search.confirmation import Confirmation, next_share
from pts.runners.search.curve import CurveModel
from pts.runners.search.effects import search_effects
from pts.runners.search.reporting import success_curve
from pts.runners.search.tree import Step, branches
from pts.runners.settings import RunSettings
from tests import simulation
from tests.simulation import NEVER, World, finished, rollouts_of


def search(world, seed=0, **options):
    rollouts = rollouts_of(seed)
    effects = finished(search_effects([world.trace], rollouts, RunSettings(**options), None), world)
    (outcome,) = effects.outcomes
    return outcome, rollouts, effects.batches


def found(outcome):
    return [(c.start, c.sign) for c in outcome.candidates if c.is_finding]


def test_jumps_that_cancel_are_found_where_bisection_sees_nothing():
    world = World([0.2] * 21 + [0.9] * 25 + [0.2] * 15, [NEVER] * 60)
    outcome, _, _ = search(world)
    assert (found(outcome), outcome.status) == ([(20, 1), (45, -1)], "resolved")
    outcome, _, _ = search(world, search="bisect")
    assert (found(outcome), outcome.status) == ([], "unchecked")


def test_a_ramp_and_a_flat_curve_hold_no_pivot():
    for seed, make in itertools.product(range(4), (simulation.ramp, simulation.flat)):
        world = make(random.Random(seed), length=40)
        outcome, _, _ = search(world, seed)
        assert (found(outcome), outcome.status) == ([], "resolved")


def test_tokens_that_the_bound_rules_out_cost_nothing():
    outcome, rollouts, _ = search(World([0.81, 1, 1], [0.81, 1], is_finished=True))
    assert (found(outcome), outcome.status, rollouts.drawn) == ([], "resolved", [])


def test_a_trace_with_no_choice_is_resolved():
    world = World([1, 1, 1], [1, 1], is_finished=True)
    assert search(world)[0].status == "resolved"
    assert success_curve(world.trace, [], 0.2).probs == (1, 1, 1)


def test_the_size_comes_from_a_batch_that_decides_nothing():
    world = World([0.2] * 6 + [0.8] * 5, [NEVER] * 10)
    (small, rollouts, batches), (large, _, _) = (
        search(world, num_samples=count, max_rollouts=2000) for count in (7, 90)
    )
    assert small.candidates == large.candidates
    assert [r.purpose for r in rollouts.drawn] == ["search"] * small.rollouts + ["estimate"] * 14
    assert len({rollout.seed for rollout in rollouts.drawn}) == len(rollouts.drawn)
    effect = batches.effect(world.trace, 5, 6)
    assert effect.before.successes + effect.after.successes == sum(
        r.success for r in rollouts.drawn[-14:]
    )


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(21, 400))
def test_the_budget_caps_everything_and_a_missed_jump_is_not_called_resolved(seed, budget):
    world = World([0.05] * 11 + [0.95] * 10 + [0.05] * 10, [NEVER] * 30)
    outcome, rollouts, _ = search(world, seed, max_rollouts=budget, num_samples=10)
    assert len(rollouts.drawn) <= budget
    assert (outcome.status == "resolved") <= (found(outcome) == [(10, 1), (20, -1)])
    assert outcome.status == "unresolved" or budget > 150


def test_a_rollout_counts_from_its_start_for_as_long_as_it_follows_the_trace():
    world = World([0.5, 0.5, 0.5, 0.8, 1], [0.6, 1, 0.4, 0.8], is_finished=True)
    rollouts, trace = rollouts_of(), world.trace
    finished(
        rollouts.draw([Prefix(), Prefix(trace.generated_ids, 3), Prefix((9, 9), 2)], 2000), world
    )
    assert {branch.start for branch in branches(trace, rollouts.drawn)} == {0, 3}
    curve = success_curve(trace, rollouts.drawn, 0.2)
    assert curve.samples == pytest.approx([2000, 1200, 1200, 2480, 1984], rel=0.06)
    assert np.divide(curve.successes, curve.samples) == pytest.approx(world.curve, abs=0.04)
    assert curve.probs == pytest.approx(world.curve, abs=0.04)
    assert all(a <= v <= b for a, v, b in zip(curve.lows, world.curve, curve.highs, strict=True))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_posterior_and_the_gains_equal_a_sum_over_every_curve(seed):
    rng = np.random.default_rng(seed)
    model = CurveModel(
        [Step(n, n + 1, 0.0) for n in range(3)], length=3, outcome=None, threshold=0.2
    )
    model.counts = rng.integers(0, 6, (4, 2)).astype(float)
    grid = np.indices((21,) * 4).reshape(4, -1)  # the level at each boundary
    weight = np.prod([model.likelihood(model.counts)[n, grid[n]] for n in range(4)], axis=0)
    weight *= np.prod([model.prior[grid[n + 1], grid[n]] for n in range(3)], axis=0)
    weight /= weight.sum()
    values, curve, doubts = grid / 20, model.fit(), rng.random((3, 2))
    assert curve.mean() == pytest.approx(values @ weight)

    def beyond(size):
        moves = np.diff(values, axis=0)[:, None] * np.array([1, -1])[:, None]
        return np.clip((moves - size) * 20 + 0.5, 0, 1)  # [steps, 2, curves]

    assert curve.belief.reaches == pytest.approx(beyond(0.2) @ weight)
    assert curve.belief.is_clear == pytest.approx(beyond(0.3) @ weight)
    chance, mean = beyond(0.25) @ weight, values @ weight
    covariance = (beyond(0.25) * weight) @ (values - mean[:, None]).T  # [steps, 2, boundaries]
    told = ((doubts / (chance * (1 - chance)))[..., None] * covariance**2).sum(axis=(0, 1))
    assert curve.gains(doubts) == pytest.approx(told / (mean * (1 - mean) + 0.01), rel=1e-4)


def passes(rng, move, *, share, discoveries=0):
    test = Confirmation(sign=1, scale=1.0, threshold=0.2, share=share)
    while test.is_open and test.pairs < 400:
        test.add(*(list(rng.random(12) < 0.5 + side * move / 2) for side in (1, -1)))
        if test.passes(discoveries):
            return True
    return False


def test_a_move_of_half_the_threshold_passes_no_more_than_its_share():
    rng = np.random.default_rng(0)
    assert 0 < np.mean([passes(rng, 0.1, share=1) for _ in range(1000)]) <= 0.05
    assert np.mean([passes(rng, 0.4, share=next_share(0)) for _ in range(100)]) >= 0.97


def test_a_traces_shares_of_the_error_rate_never_exceed_it():
    assert 0.999 < sum(next_share(tests) for tests in range(10_000)) < 1
