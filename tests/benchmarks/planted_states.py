"""`pts probe` and `pts discover` with a planted answer direction, and with none."""

import contextlib
import io
import random
import tempfile
from collections import Counter
from itertools import repeat

import numpy as np

import pts
from tests import inside, toys
from tests.benchmarks.scores import in_parallel
from tests.every_kind import command
from tests.samples import write_jsonl

NULL_PROBES, PLANTED_PROBES, NULL_DISCOVERIES, PLANTED_DISCOVERIES = 200, 20, 40, 6


def discovery(seed, is_planted):
    """Without the planted block, the pivots are real, but their direction is as good as random.

    Random directions then have large effects of their own, which is the hard case.
    """
    layers = (0, 1, 2, 3) if is_planted else (0, 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        toys.save(
            toys.planted_model(
                seed, tilt=0.3 if is_planted else 2, spread=0.01 if is_planted else 0.04
            ),
            "m",
        )
        write_jsonl("q.jsonl", [{"question": f"Go {n}?", "answer": 8} for n in range(18)])
        flags = ["--model", "m", "--dataset", "q.jsonl", *toys.UNTRUNCATED, "--seed", seed]
        command(
            "run",
            *flags,
            "--max-examples",
            2,
            "--max-generations",
            3,
            "--min-prob",
            0,
            "--max-prob",
            1,
        )
        command(
            "discover",
            *flags,
            "--run",
            "latest",
            "--layers",
            *layers,
            "--fractions",
            0.5,
            1,
            "--output-dir",
            "d",
        )
        found = pts.connect().sql("select verdict, layer from steering_verdicts").fetchall()
        return found[0] if found else None


def measure():
    targets, rng = {}, random.Random(0)
    nulls = in_parallel(inside.layers_shown, range(NULL_PROBES), repeat(False))
    planted = in_parallel(
        inside.layers_shown, rng.sample(range(10**6), PLANTED_PROBES), repeat(True)
    )
    for test in nulls[0]:
        rate = np.mean([bool(own[test]) for own in nulls])
        firsts = Counter(min(own[test], default=None) for own in planted)
        print(
            f"{test}: {rate:.1%} of {len(nulls)} null trials; planted, first at {dict(firsts)}",
            flush=True,
        )
        targets[f"{test}: at most 5% of null trials"] = (
            rate <= 0.05 + 2 * (0.0475 / len(nulls)) ** 0.5
        )
        targets[f"{test}: layer 2"] = firsts[2] >= 0.85 * len(planted)
    found = Counter(in_parallel(discovery, range(PLANTED_DISCOVERIES), repeat(True)))
    print(f"discover, planted: {dict(found)}", flush=True)
    null = Counter(
        row and row[0] for row in in_parallel(discovery, range(NULL_DISCOVERIES), repeat(False))
    )
    print(f"discover, null: {dict(null)}")
    return targets | {
        "discover: layer 2": found["specific", 2] >= 0.8 * PLANTED_DISCOVERIES,
        "discover: at most 5% of null trials": null["specific"] / NULL_DISCOVERIES
        <= 0.05 + 2 * (0.0475 / NULL_DISCOVERIES) ** 0.5,
    }
