"""The token searches on simulated curves, where the 1 − π bound and pooling give no help."""

import random
from collections import Counter

from pts.runners.search.effects import search_effects
from pts.runners.settings import RunSettings
from tests import simulation

TRACES = {simulation.steps: 1000, simulation.flat: 500, simulation.ramp: 500}
METHODS = {
    "adaptive": RunSettings(),
    "bisect, 10 samples": RunSettings(search="bisect", num_samples=10),
    "bisect, 50 samples": RunSettings(search="bisect", num_samples=50),
}
FIRST_SEED = 10_000  # the search's constants were chosen on seeds under 1,000


def score(make_world, settings):
    tally = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + TRACES[make_world]):
        world = make_world(random.Random(seed))
        trace, rollouts, moves = world.trace, simulation.rollouts_of(seed), world.moves
        effects = simulation.finished(search_effects([trace], rollouts, settings, None), world)
        (outcome,) = effects.outcomes
        findings = [candidate for candidate in outcome.candidates if candidate.is_finding]
        spans = [
            c.sign * (world.curve[c.end] - world.curve[c.start]) for c in findings if c.is_span
        ]
        tally.update(spans=len(spans), spanned=any(move >= 0.2 - 1e-9 for move in spans))
        for found in (candidate for candidate in findings if not candidate.is_span):
            effect, move = effects.batches.effect(trace, found.start, found.end), moves[found.start]
            low, high = effect.interval()
            is_true = found.sign * move >= 0.2
            tally.update(reported=1, true=is_true, covered=low <= move <= high)
            tally["excess"] += found.sign * (effect.delta - move)
        tally["planted"] += sum(abs(move) >= 0.2 for move in moves)
        tally["rollouts"] += sum(rollout.purpose == "search" for rollout in rollouts.drawn)
        tally["unresolved"] += outcome.status == "unresolved"
    return tally


def measure():
    results = {}
    for name, settings in METHODS.items():
        steps, flat, ramp = (score(make_world, settings) for make_world in TRACES)
        counts = list(TRACES.values())
        results[name] = row = {
            "precision": steps["true"] / steps["reported"],
            "recall": steps["true"] / steps["planted"],
            "rollouts": steps["rollouts"] / counts[0],
            "coverage": steps["covered"] / steps["reported"],
            "excess size": steps["excess"] / steps["reported"],
            "unresolved": steps["unresolved"] / counts[0],
            "spans per trace": steps["spans"] / counts[0],
            "false per flat": (flat["reported"] + flat["spans"]) / counts[1],
            "rollouts on flat": flat["rollouts"] / counts[1],
            "false per ramp": ramp["reported"] / counts[2],
            "ramps with a true span": ramp["spanned"] / counts[2],
            "rollouts on ramp": ramp["rollouts"] / counts[2],
        }
        print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in row.items()), flush=True)
    ours = results["adaptive"]
    return {
        "precision of 0.99": ours["precision"] >= 0.99,
        "recall of 0.93": ours["recall"] >= 0.93,
        "a mean of at most 500 rollouts": ours["rollouts"] <= 500,
        "at most 0.01 false findings per flat trace": ours["false per flat"] <= 0.01,
        "at most 0.03 pivots per ramp": ours["false per ramp"] <= 0.03,
        "a span on 95% of ramps": ours["ramps with a true span"] >= 0.95,
        "intervals cover 92% of true sizes": ours["coverage"] >= 0.92,
    }
