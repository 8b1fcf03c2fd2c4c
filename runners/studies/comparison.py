"""`pts compare`: the paired difference between two groups of runs on the same examples.

Each example's score is averaged over a group's runs, and whole clusters are then resampled. So the
interval covers the choice of examples, and not that of seeds, which the wins speak to.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from pts import sql
from pts.errors import PtsError, brief
from pts.runners.bootstrap import mean_interval
from pts.runners.run_changes import changed_examples
from pts.schema.scales import reaches
from pts.store.catalog import open_views
from pts.store.duck import Connection, fetch
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse

DRAWS, SEED = 2000, 5279
_ENOUGH_CLUSTERS = 30
_DIRECTIONS = {"accuracy": 1, "nll": -1, "brier": -1}


class Member(NamedTuple):
    run_id: str
    condition: str | None
    """None for a run's only one."""
    seed: int | None


class Pairing(NamedTuple):
    first_run_id: str
    second_run_id: str
    seed: int | None
    difference: float


@dataclass(frozen=True)
class Difference:
    """The second group's mean minus the first's."""

    split: str | None
    metric: str
    examples: int
    clusters: int
    first: float
    second: float
    difference: float
    low: float | None
    high: float | None
    wins: int
    """The pairs in which the second is strictly better."""
    losses: int
    pairs: Sequence[Pairing]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"pairs": [pair._asdict() for pair in self.pairs]}


def members(warehouse: Warehouse, names: str) -> list[Member]:
    """Read runs separated by commas, each as RUN or RUN:CONDITION."""
    found = []
    for name in names.split(","):
        prefix, _, condition = name.strip().partition(":")
        run = find_run(warehouse, prefix)
        if run["status"] != "complete":
            raise PtsError(f"run {run['run_id'][:12]} is {run['status']}; finish it first")
        found.append(Member(run["run_id"], condition or None, run["seed"]))
    return found


def compare(
    warehouse: Warehouse,
    first: Sequence[Member],
    second: Sequence[Member],
    *,
    split: str | None = None,
    draws: int = DRAWS,
    seed: int = SEED,
) -> list[Difference]:
    """Return a difference for each split, and each metric that every example has."""
    pairs, everyone = _pairs(first, second), [*first, *second]
    with open_views(warehouse, ["scored_examples"], [m.run_id for m in everyone]) as connection:
        _select(connection, everyone, split)
        _refuse_unpaired(connection, len(everyone))
        rows = fetch(connection, sql.query("cluster_sums"))
    differences = []
    for name, group in groupby(rows, key=lambda row: row["split"]):
        runs = list(group)
        sizes = np.array(runs[0]["examples"])
        for metric, direction in _DIRECTIONS.items():
            sums = np.array([run[metric] for run in runs], dtype=float)  # [runs, clusters]
            if np.isnan(sums).any():
                continue
            before, after = sums[: len(first)], sums[len(first) :]
            gaps = after.mean(axis=0) - before.mean(axis=0)
            low, high = mean_interval(gaps, sizes, draws=draws, seed=seed)
            by_pair = [
                Pairing(first[i].run_id, second[j].run_id, key, _mean(after[j] - before[i], sizes))
                for i, j, key in pairs
            ]
            difference = Difference(
                split=name,
                metric=metric,
                examples=int(sizes.sum()),
                clusters=len(sizes),
                first=_mean(before.mean(axis=0), sizes),
                second=_mean(after.mean(axis=0), sizes),
                difference=_mean(gaps, sizes),
                low=low,
                high=high,
                wins=sum(not reaches(0, direction * pair.difference) for pair in by_pair),
                losses=sum(not reaches(direction * pair.difference, 0) for pair in by_pair),
                pairs=by_pair,
            )
            differences.append(difference)
    return differences


def changed_between(
    warehouse: Warehouse, first: Sequence[Member], second: Sequence[Member], split: str | None
) -> dict[str | None, list[Any]]:
    """Return the examples that got better or worse, of runs that `compare` has taken."""
    with open_views(
        warehouse, ["scored_examples"], [m.run_id for m in (*first, *second)]
    ) as connection:
        _select(connection, [*first, *second], split)
        return changed_examples(connection, len(first))


def few_clusters(differences: Iterable[Difference]) -> list[str]:
    """Return a warning, if one is due."""
    fewest = min(difference.clusters for difference in differences)
    warning = f"with only {fewest} clusters, an interval is too narrow, or is not given"
    return [warning] if fewest < _ENOUGH_CLUSTERS else []


def _mean(sums: Any, sizes: Any) -> float:
    return float(sums.sum() / sizes.sum())


def _pairs(first: Sequence[Member], second: Sequence[Member]) -> list[tuple[int, int, int | None]]:
    """Pair by seed, or one run with each of several, or else in the order given."""
    for side in (first, second):
        if len(set(side)) < len(side):
            raise PtsError("a group names one run twice, which would count it twice")
    seeds = [[member.seed for member in side] for side in (first, second)]
    if set(seeds[0]) == set(seeds[1]) and len(set(seeds[0])) == len(first) == len(second):
        return [(i, seeds[1].index(seed), seed) for i, seed in enumerate(seeds[0])]
    if len(first) == 1:
        return [(0, j, seed) for j, seed in enumerate(seeds[1])]
    if len(second) == 1:
        return [(i, 0, seed) for i, seed in enumerate(seeds[0])]
    if len(first) != len(second):
        raise PtsError(
            f"groups of {len(first)} and {len(second)} runs cannot be paired; "
            "give as many of each, or one"
        )
    return [(i, i, None) for i in range(len(first))]


def _select(connection: Connection, everyone: Sequence[Member], split: str | None) -> None:
    connection.execute(
        """
        create temp table compared as
        select chosen.place, examples.* exclude (context)
        from scored_examples as examples
        inner join (
            select unnest($1) as run_id, unnest($2::varchar[]) as condition,
                unnest(range(len($1))) as place
        ) as chosen
            on chosen.run_id = examples.run_id
            and (chosen.condition is null or chosen.condition = examples.condition)
        where $3 is null or examples.split = $3""",
        [[m.run_id for m in everyone], [m.condition for m in everyone], split],
    )
    query = "select place, list(distinct condition) as conditions from compared group by place"
    held = {row["place"]: row["conditions"] for row in fetch(connection, query)}
    for place, member in enumerate(everyone):
        name = f"run {member.run_id[:12]}"
        if place not in held:
            wanted = {"condition": member.condition, "split": split}
            of = "".join(f" in the {key} {brief(value)}" for key, value in wanted.items() if value)
            raise PtsError(f"{name} has no graded examples{of}; see the scored_examples view")
        if len(held[place]) > 1:
            raise PtsError(
                f"{name} has the conditions {brief(sorted(map(str, held[place])), 200)}; "
                "name one, as in RUN:CONDITION"
            )


def _refuse_unpaired(connection: Connection, runs: int) -> None:
    for row in fetch(connection, sql.query("unpaired_example"), runs):
        if row["holders"] < runs:
            cause = f"is in only {row['holders']} of the {runs}"
        elif row["copies"] > runs:
            cause = "is twice in one"
        else:
            cause = f"has another {'target' if row['targets'] > 1 else 'prompt, world or depth'}"
        raise PtsError(
            f"these runs cannot be paired: the example {brief(row['example_id'])} {cause}"
        )
