"""The runs as `pts runs` lists them: with what tells each from the others of its kind."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from pts import sql
from pts.errors import PtsError
from pts.runners.fields import Settings, declaration_of
from pts.runners.studies.fits import KINDS as FIT_KINDS
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.run_writer import is_at_work
from pts.store.warehouse import Warehouse

Row = dict[str, Any]

_SETTINGS_MODULES = ("job_settings", "looped.settings", "steering.settings")
_IN_OTHER_COLUMNS = {"model", "dataset", "traces"}


def listed_runs(warehouse: Warehouse) -> list[Row]:
    try:
        rows = _stored(warehouse)
    except PtsError:  # a segment of the right size is damaged, which only its hash shows
        warehouse.is_suspect = True
        rows = _stored(warehouse)
    chosen = set(_chosen_by_users(Settings)) - _IN_OTHER_COLUMNS
    of_kind: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        settings = json.loads(row.pop("settings") or "{}")
        row["study_id"] = settings.get("study_id") if row["kind"] in FIT_KINDS else None
        row["differs"] = {key: value for key, value in settings.items() if key in chosen}
        row["differs"] |= {"grader": row["grader"]}
        if row["status"] == "running" and not is_at_work(warehouse, row["run_id"]):
            row["status"] = "interrupted"
        of_kind[row["kind"]].append(row)
    for same in of_kind.values():
        _keep_differences(same)
    return rows


def _stored(warehouse: Warehouse) -> list[Row]:
    query = sql.query("run_list")
    with open_views(warehouse, sql.mentioned_in(query)) as connection:
        damaged = fetch(connection, "select run_id from runs where status = 'damaged'")
        return fetch(connection, query, [row["run_id"] for row in damaged])


def _chosen_by_users(group: type[Settings]) -> Iterator[str]:
    """Name the settings that have a flag and can change a result."""
    for module in _SETTINGS_MODULES if group is Settings else ():
        import_module(f"pts.runners.{module}")
    for name, field in group.model_fields.items():
        if declaration_of(field).help and declaration_of(field).in_id != "no":
            yield name
    for subgroup in group.__subclasses__():
        yield from _chosen_by_users(subgroup)


def _keep_differences(rows: Sequence[Row]) -> None:
    """A run's rarest values come first. A setting that an older run lacks is no difference."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for key, value in row["differs"].items() if row["status"] != "retracted" else ():
            counts[key][json.dumps(value)] += 1
    for row in rows:
        own = {key: value for key, value in row["differs"].items() if value not in (None, "", [])}
        rarity = {key: counts[key][json.dumps(value)] for key, value in own.items()}
        varied = [key for key in own if rarity[key] < counts[key].total()]
        row["differs"] = {key: own[key] for key in sorted(varied, key=rarity.__getitem__)}


def folded(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with a study's runs as one, which is named by its first run."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["study_id"] or row["run_id"]].append(row)
    return [_as_one(group) if group[0]["study_id"] else group[0] for group in groups.values()]


def _as_one(study: Sequence[Row]) -> Row:
    statuses = Counter(row["status"] for row in study)
    counted = ", ".join(f"{count} {status}" for status, count in statuses.items())
    return study[0] | {
        "kind": "study",
        "status": counted,
        "events": sum(row["events"] or 0 for row in study),
        "model_id": None,
        "differs": {},
    }
