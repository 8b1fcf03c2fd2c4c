"""The default search on the curves of two real 8B models, for success and for answers.

The prior was fitted, and the search's constants chosen, on the rows that 4 divides. The other half
is held out. To cross-validate, the first half is searched again under a prior fitted to the second.
"""

from dataclasses import replace
from itertools import repeat
from unittest import mock

from pts.runners.search import prior
from tests import replayed
from tests.benchmarks import prior_fit
from tests.benchmarks.scores import figures, in_parallel, real_curves, targets_of_success

SEEDS = range(100, 110)  # the search's constants were chosen on seeds under 10


def scores_of(world, outcome, believed=prior.ON_POLICY):
    with mock.patch.object(prior, "ON_POLICY", believed):
        return [replayed.searched(world, seed, outcome) for seed in SEEDS]


def measure():
    if not (worlds := real_curves()):
        return {}
    tuned = [world for world in worlds if world.row % 4 == 0]
    held_out = [world for world in worlds if world.row % 4]
    scores = in_parallel(scores_of, tuned + held_out, repeat("success"))
    targets = targets_of_success("success", figures("success", scores))
    figures("success, the held-out half", scores[len(tuned) :])
    for track in ("token", "sentence"):
        own = [s for s, world in zip(scores, tuned + held_out, strict=True) if world.track == track]
        figures(f"success, by {track}", own)

    swapped = replace(prior.ON_POLICY, drifting=prior_fit.fitted(held_out))
    print(f"fitted to the held-out half: {swapped.drifting}")
    crossed = in_parallel(scores_of, tuned, repeat("success"), repeat(swapped))
    crossed = figures("cross-validated", crossed + scores[len(tuned) :])
    targets |= targets_of_success("cross-validated", crossed)

    scores = in_parallel(scores_of, tuned + held_out, repeat("answer"))
    forks = figures("forks", scores)
    figures("forks, the held-out half", scores[len(tuned) :])
    return targets | {
        "forks: 85% of moving traces explained": forks["explained"] >= 0.85,
        "forks: 97% true": forks["true"] >= 0.97,
        "forks: at most 500 full rollouts": forks["cost"] <= 500,
    }
