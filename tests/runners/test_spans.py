"""Moves that no single step holds, on generated curves whose truth is known."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pts.runners.search.blocks import Blocks
from pts.runners.search.curve import Draws
from pts.runners.search.effects import search_effects
from pts.runners.search.outcomes import Candidate, Outcome, without_overlaps
from pts.runners.search.stretches import floors_of, narrowest
from pts.runners.search.tree import Step
from pts.runners.settings import RunSettings
from tests import replayed, simulation
from tests.simulation import NEVER, World, finished, rollouts_of


def findings(world, seed=0, **options):
    rollouts = rollouts_of(seed)
    effects = finished(search_effects([world.trace], rollouts, RunSettings(**options), None), world)
    return [c for c in effects.outcomes[0].candidates if c.is_finding], rollouts


def line(*knots):
    """A curve through (tokens, V)."""
    places, values = zip(*knots, strict=True)
    return World(np.interp(range(places[-1] + 1), places, values).tolist(), [NEVER] * places[-1])


def test_a_drift_gives_a_narrow_span_and_a_jump_beside_it_a_pivot():
    world = line((0, 0.1), (10, 0.1), (22, 0.6), (45, 0.6), (46, 0.05), (60, 0.05))
    (span, pivot), _ = findings(world)
    assert (pivot.move, pivot.is_span) == ((45, 46, -1, None), False)
    assert span.is_span and span.sign == 1 and span.end - span.start <= 18
    assert world.curve[span.end] - world.curve[span.start] >= 0.2


def test_a_rise_and_a_fall_are_two_spans():
    found, _ = findings(line((0, 0), (5, 0), (15, 0.55), (30, 0.55), (40, 0), (50, 0)))
    assert [(c.is_span, c.sign, c.end <= 25) for c in found] == [(True, 1, True), (True, -1, False)]


@pytest.mark.slow
def test_mixed_curves_are_explained_with_true_findings_and_an_honest_band():
    tally = Counter()
    for seed in range(16):
        tally.update(replayed.searched(replayed.drift(random.Random(seed)), seed))
    assert tally["explained"] >= 0.85 * tally["moving"] > 8
    assert tally["true"] == tally["findings"] and not tally["moving but still"]
    assert tally["quiet and still"] >= tally["quiet"] - 1 > 0
    assert tally["covered"] >= 0.9 * 16 and tally["error"] <= 0.06 * 16


def test_forks_follow_an_answer_where_success_never_moves():
    second = np.interp(range(41), [0, 10, 11, 22, 30, 40], [0.5, 0.5, 0.95, 0.95, 0.45, 0.45])
    values, places = np.stack([0 * second, second, 1 - second], axis=1), list(range(41))
    world = replayed.Replayed("sentence", 0, 0, places, values, None, [50] * 41)
    assert replayed.searched(world, 0)["quiet and still"]
    forks = replayed.searched(world, 0, "answer")
    assert forks["explained"] and forks["true"] == forks["findings"] == 2


@pytest.mark.parametrize("outcome", ["success", "answer"])
def test_a_curve_that_moves_by_half_the_threshold_gives_nothing(outcome):
    """This is the null of every test, at its edge."""
    first = np.linspace(0.45, 0.55, 13)
    values = np.stack([first, 0.7 * (1 - first), 0.3 * (1 - first)], axis=1)
    world = replayed.Replayed("sentence", 0, 0, list(range(13)), values, None, [20] * 13)
    assert sum(replayed.searched(world, seed, outcome)["findings"] for seed in range(12)) == 0


def test_a_moving_trace_that_runs_out_of_rollouts_is_unresolved_and_not_still():
    first = np.linspace(0.2, 0.8, 31)
    values = np.stack([first, 1 - first], axis=1)
    world = replayed.Replayed("sentence", 0, 0, list(range(31)), values, None, [20] * 31)
    assert replayed.searched(world, 0, max_rollouts=140)["unresolved"]


def test_one_token_of_ten_thousand_is_found_from_a_few_places():
    found, rollouts = findings(line((0, 0.2), (7311, 0.2), (7312, 0.8), (10_000, 0.8)))
    assert [candidate.move for candidate in found] == [(7311, 7312, 1, None)]
    assert len(rollouts.drawn) < 800 and len({d.prefix.length for d in rollouts.drawn}) < 150


def test_rollouts_go_where_they_are_short():
    def mean_start(tokens):
        values = np.full((41, 2), 0.5)
        world = replayed.Replayed("sentence", 0, 0, list(range(41)), values, None, tokens)
        drawn = [draw for seed in range(3) for draw in findings(world, seed)[1].drawn]
        return np.mean([draw.prefix.length for draw in drawn])

    assert mean_start([400] * 20 + [20] * 21) > mean_start([20] * 20 + [400] * 21) + 3


@given(st.sets(st.integers(1, 99), max_size=20), st.integers(1, 40))
def test_blocks_tile_the_steps_and_part_a_sentence_only_once_it_stands_alone(breaks, count):
    blocks = Blocks([Step(n, n + 1, 0.5) for n in range(100)], breaks, count).joined()
    assert [b.start for b in blocks] == [0, *(b.end for b in blocks[:-1])] and len(blocks) == count
    assert all(b.prob == pytest.approx(0.5**b.width) for b in blocks) and blocks[-1].end == 100
    edges = breaks | {0, 100}
    for block in blocks:
        has_a_break = any(block.start < at < block.end for at in breaks)
        assert not has_a_break or {block.start, block.end} <= edges


@settings(max_examples=30)
@given(st.integers(0, 1000))
def test_the_narrowest_move_equals_a_look_at_every_pair(seed):
    rng, levels = np.random.default_rng(seed), np.linspace(0, 1, 9)
    on, is_taken = rng.integers(2, 7, (5, 9)).astype(np.uint8), rng.random(8) < 0.2
    steps = np.cumsum([0, *rng.integers(1, 5, 8)])
    found = narrowest(Draws(levels, on, on[:, 1:]), steps, floors_of(is_taken), 0.3)
    for row, curve in enumerate(levels[on]):
        widths = [
            steps[b] - steps[a]
            for b in range(9)
            for a in range(b)
            if abs(curve[b] - curve[a]) >= 0.3 and not is_taken[a:b].any()
        ]
        assert (found.width[row] if found.exists[row] else None) == min(widths, default=None)


def test_a_span_gives_way_to_a_step_of_its_scale_and_to_a_narrower_span():
    trace = simulation.trace_of([])

    def verdicts(*searches):
        outcomes = [
            Outcome(trace=trace, scale="", status="resolved", candidates=own) for own in searches
        ]
        return [c.verdict[0] for outcome in without_overlaps(outcomes) for c in outcome.candidates]

    def found(start, end, is_span=False):
        return Candidate(start=start, end=end, sign=1, is_span=is_span, verdict="confirmed")

    span = found(2, 9, is_span=True)
    assert verdicts([span, found(4, 5)]) == verdicts([span], [found(4, 7, True)]) == ["n", "c"]
    assert verdicts([span, found(9, 10)]) == verdicts([span], [found(4, 7)]) == ["c", "c"]
    assert verdicts([found(4, 5)], [found(0, 20)]) == ["c", "c"]


def test_real_curves_are_explained(outside_data):
    outside_data("forks")
    tally = Counter()
    for world in replayed.read_curves()[1::8]:
        tally.update(replayed.searched(world, 0))
    assert tally["explained"] >= tally["moving"] - 1 > 0 and tally["true"] == tally["findings"]


def test_a_ramp_gives_a_span_and_no_pivot():
    (span,), _ = findings(simulation.ramp(random.Random(0), length=60))
    assert span.is_span and span.sign == 1
