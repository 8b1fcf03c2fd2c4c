"""How a search's rollouts and time grow with a trace's length, where it has one move."""

import random
import time
from collections import Counter

from pts.runners.search.effects import search_effects
from pts.runners.settings import RunSettings
from pts.runners.traces import check_baseline
from tests import simulation

LENGTHS, SEEDS = (100, 1000, 10_000), range(10_000, 10_040)
WIDTHS = {
    "a jump": lambda _: 1,
    "a drift of 10 steps": lambda _: 10,
    "of a tenth": lambda n: n // 10,
}


def score(length, width):
    tally, settings = Counter(), RunSettings(greedy_trace=True)
    for seed in SEEDS:
        world = simulation.one_move(random.Random(seed), length, width)
        rollouts, started = simulation.rollouts_of(seed), time.process_time()
        simulation.finished(check_baseline(rollouts, settings), world)
        effects = simulation.finished(
            search_effects([world.trace], rollouts, settings, None), world
        )
        tally.update(rollouts=len(rollouts.drawn), seconds=time.process_time() - started)
        tally["explained"] += any(
            c.sign * (world.curve[c.end] - world.curve[c.start]) >= 0.2
            and c.end - c.start <= (1 if width == 1 else 2 * width + 2)
            for c in effects.outcomes[0].candidates
            if c.is_finding
        )
    return {name: total / len(SEEDS) for name, total in tally.items()}


def measure():
    targets = {}
    for name, width in WIDTHS.items():
        rows = [score(length, width(length)) for length in LENGTHS]
        for length, row in zip(LENGTHS, rows, strict=True):
            print(
                f"{name}, {length:,} steps:", {k: round(v, 2) for k, v in row.items()}, flush=True
            )
        ratios = {key: round(rows[-1][key] / rows[0][key], 2) for key in ("rollouts", "seconds")}
        print("the longest over the shortest:", ratios)
        targets[f"{name}: at most three times the rollouts"] = ratios["rollouts"] <= 3
    return targets
