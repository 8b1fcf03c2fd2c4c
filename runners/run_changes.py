"""What `pts compare` says beside its means: the settings that differ, and the questions that do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pts import sql
from pts.runners.backend import Run
from pts.runners.fields import declaration_of
from pts.runners.job_settings import BankSettings
from pts.runners.looped.settings import SweepSettings
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.settings import RunSettings
from pts.store.duck import Connection, fetch

_FALSE_SHARE = 0.05

_OF_THE_MANIFEST = ("kind", "model_id", "model_revision", "dataset_id", "grader", "dtype", "seed")
_NOT_SETTINGS = {"model", "dataset", "graders", "planned_tokens", "template_arguments"}


def differing_settings(first: Sequence[Run], second: Sequence[Run]) -> list[dict[str, Any]]:
    """Return those that can change a result, with each side's distinct values."""
    idle = _NOT_SETTINGS | {
        name
        for group in (RunSettings, BankSettings, SweepSettings)
        for name, field in group.model_fields.items()
        if declaration_of(field).in_id == "no"
    }

    def values_of(run: Run) -> dict[str, Any]:
        own = {
            k: v for k, v in run["settings"].items() if k not in idle and not isinstance(v, dict)
        }
        return own | {name: run[name] for name in _OF_THE_MANIFEST}

    sides, found = [list(map(values_of, runs)) for runs in (first, second)], []
    shared = set.intersection(*(set(values) for side in sides for values in side))
    for name in sorted(shared):
        one, other = ({repr(values[name]): values[name] for values in side} for side in sides)
        if one.keys() != other.keys():
            found.append({"setting": name, "first": [*one.values()], "second": [*other.values()]})
    return found


def changed_examples(connection: Connection, first_runs: int) -> dict[str | None, list[Any]]:
    """Return, by split, the examples of `compared` that got better or worse, the largest first.

    A sampled question must pass Fisher's exact test, with Benjamini and Hochberg's allowance for
    the number of questions. One answer with no sampling must have flipped in every run.
    """
    rows = fetch(connection, sql.query("compared_examples"), first_runs)
    sampled = [row for row in rows if row["first_samples"] and row["second_samples"]]
    for row in sampled:
        before, after = (
            Estimate(round(row[side] * row[f"{side}_samples"]), row[f"{side}_samples"])
            for side in ("first", "second")
        )
        rise, fall = Effect(0, 0, before, after), Effect(0, 0, after, before)
        row["low"], row["high"] = rise.interval()
        row["p_value"] = min(1, 2 * rise.p_value(), 2 * fall.p_value())
    ranked = np.sort([row["p_value"] for row in sampled])
    level = ranked[
        ranked <= _FALSE_SHARE * np.arange(1, len(ranked) + 1) / max(1, len(ranked))
    ].max(initial=-1)
    changed: dict[str | None, list[Any]] = {}
    for row in rows:
        if row["p_value"] <= level if "p_value" in row else abs(row["difference"]) == 1:
            changed.setdefault(row.pop("split"), []).append(row)
    return changed
