"""Finding runs by id, by a unique prefix, or as `latest`."""

import json
from typing import Any

from pts.errors import PtsError, brief
from pts.store.catalog import fetch, open_views
from pts.store.warehouse import Warehouse


def list_runs(warehouse: Warehouse) -> list[dict[str, Any]]:
    """Return the rows of the `runs` view, in the order that the runs started."""
    with open_views(warehouse, ["runs"]) as connection:
        rows = fetch(connection, "select * from runs order by run_number")
    for row in rows:
        row["settings"], row["packages"] = json.loads(row["settings"]), json.loads(row["packages"])
    return rows


def find_run(warehouse: Warehouse, name: str) -> dict[str, Any]:
    runs = list_runs(warehouse)
    matches = runs[-1:] if name == "latest" else [r for r in runs if r["run_id"].startswith(name)]
    if not name or len(matches) != 1:
        problem = f"{len(matches)} runs match" if matches else "no run matches"
        raise PtsError(f"{problem} {brief(name)} in {warehouse.path}; `pts runs` lists their ids")
    return matches[0]
