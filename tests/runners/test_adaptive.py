import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pts.runners.backend import Prefix
from pts.runners.search.confirmation import Confirmation, next_share
from pts.runners.search.curve import Chain, Curve
from pts.runners.search.effects import search_effects
from pts.runners.search.fitted import Fitted
from pts.runners.search.prior import ON_POLICY, grid_of
from pts.runners.search.tree import branches
from pts.runners.settings import RunSettings
from tests import simulation
from tests.simulation import NEVER, World, finished, rollouts_of


def search(world, seed=0, **options):
    rollouts = rollouts_of(seed)
    effects = finished(search_effects([world.trace], rollouts, RunSettings(**options), None), world)
    (outcome,) = effects.outcomes
    return outcome, rollouts, effects.batches


def found(outcome):
    return [(c.start, c.sign) for c in outcome.candidates if c.is_finding and not c.is_span]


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
    assert Fitted(world.trace, [], 0.2).success_curve().probs == (1, 1, 1)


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
    curve = Fitted(trace, rollouts.drawn, 0.2).success_curve()
    assert curve.samples == pytest.approx([2000, 1200, 1200, 2480, 1984], rel=0.06)
    assert np.divide(curve.successes, curve.samples) == pytest.approx(world.curve, abs=0.04)
    assert curve.probs == pytest.approx(world.curve, abs=0.04)
    assert all(a <= v <= b for a, v, b in zip(curve.lows, world.curve, curve.highs, strict=True))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_posterior_and_its_draws_equal_a_sum_over_every_curve(seed):
    rng, grid = np.random.default_rng(seed), grid_of(ON_POLICY, 0.2)
    chain, counts = Chain(grid, np.zeros(2), np.array([0.3, 0.7])), rng.integers(0, 9, (3, 2))
    first, middle, last = paths = np.indices((len(grid.levels),) * 3).reshape(3, -1)
    priors = (
        grid.usual[:, last] * chain.prior[:, 1, last, middle] * chain.prior[:, 0, middle, first]
    )
    weight = grid.shares @ priors * np.take_along_axis(grid.likelihood(counts), paths, 1).prod(0)
    weight /= weight.sum()
    values, curve = grid.levels[paths], Curve(chain, counts, None)
    assert curve.mean() == pytest.approx(values @ weight)
    assert (curve.joint * chain.moves).sum(axis=(1, 2)) == pytest.approx(np.diff(values @ weight))
    drawn = grid.levels[curve.draw(20_000, rng).on]
    assert drawn.mean(axis=0) == pytest.approx(values @ weight, abs=0.01)
    assert (np.ptp(drawn, axis=1) >= 0.3).mean() == pytest.approx(
        (np.ptp(values, axis=0) >= 0.3) @ weight, abs=0.02
    )


@settings(max_examples=10)
@given(st.floats(0.05, 1), st.floats(0, 1), st.floats(0, 1))
def test_the_prior_over_two_stretches_is_that_over_their_sum(threshold, first, second):
    grid = grid_of(ON_POLICY, threshold)
    a, b, both = grid.kernels(np.array([first, second, first + second])).swapaxes(0, 1)
    assert both.sum(axis=2) == pytest.approx(1)
    assert a @ b == pytest.approx(both, abs=1e-8)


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
