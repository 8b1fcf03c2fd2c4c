"""`pts what-if` on random chains, locally and through a server, against the exact effects."""

import contextlib
import io
import tempfile
from itertools import repeat

import numpy as np

from tests import planted
from tests.benchmarks.scores import in_parallel


def one_chain(seed, is_served):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return planted.measured_and_true(seed, is_served=is_served, questions=16, edits=2)


def measure():
    targets = {}
    for place, seeds in (("locally", range(20)), ("on a server", range(20, 40))):
        chains = in_parallel(one_chain, seeds, repeat(place != "locally"))
        for kind in chains[0]:
            rows = [row for found in chains for row in found[kind]]
            covered = np.mean(list(map(planted.is_covered, rows)))
            errors = np.array([row["prob_delta"] - row["truth"] for row in rows])
            large = [row for row in rows if abs(row["truth"]) >= 0.3]
            shown = [
                row["verdict"] == ("raises" if row["truth"] > 0 else "lowers") for row in large
            ]
            nulls = [
                row["verdict"] in ("raises", "lowers") for row in rows if abs(row["truth"]) < 0.01
            ]
            print(
                f"{kind}, {place}: {covered:.1%} of {len(rows)} intervals cover; bias "
                f"{errors.mean():+.3f}, RMS error {np.sqrt((errors**2).mean()):.3f}; "
                f"{sum(shown)} of {len(shown)} effects of 0.3 shown, "
                f"and {sum(nulls)} of {len(nulls)} under 0.01",
                flush=True,
            )
            targets[f"{kind}, {place}: 92% cover"] = covered >= 0.92
    return targets
