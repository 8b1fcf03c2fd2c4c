"""The folder that `pts discover` writes, all of it from the stored run."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from pts.runners.steering.vectors import Vector, save_vector
from pts.schema.inside import Direction
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.files import replace_file
from pts.store.runs import find_run, run_records
from pts.store.warehouse import Warehouse
from pts.text import json_text

_VIEWS = ("steering_verdicts", "steering_contrasts", "steering_effects")


def write_discovery(
    warehouse: Warehouse, run_id: str, folder: Path, warn: Callable[[str], None]
) -> Iterator[Path]:
    """Yield each path that is written. A vector's `validation` has its verdict, good or bad."""
    run = find_run(warehouse, run_id)
    with open_views(warehouse, _VIEWS, [run_id]) as connection:
        rows = {
            v: fetch(connection, f"from {v} where run_id = ? order by all", run_id) for v in _VIEWS
        }
    about = {"run_id": run_id, "search_run_id": run["source_run_id"], "model": run["model_id"]}
    about |= {"behavior": run["outcome"] or "success", "eval": run["dataset_id"]}
    with replace_file(folder / "report.json") as file:
        file.write(f"{json_text(about | rows, indent=2)}\n".encode())
    yield folder / "report.json"
    if not rows["steering_verdicts"] and any(folder.glob("pts_matched_pairs_*")):
        warn(f"The vectors in {folder} are those of an earlier run, and not of this report.")
    directions = {own.layer: own for own in run_records(warehouse, run_id, Direction)}
    for verdict in rows["steering_verdicts"]:
        found = directions[verdict["layer"]]
        tensor = torch.tensor(found.vector)
        for name, sign in (("increase", 1), ("decrease", -1)):
            vector = Vector.adding(
                {found.layer: (sign * tensor, found.ref_norm)},
                {"model_id": run["model_id"], "num_layers": run["settings"]["num_layers"]},
                default_alpha=verdict["strength"] * found.ref_norm / (float(tensor.norm()) or 1),
                behavior=about["behavior"],
                provenance={"method": "pts_matched_pairs", "run_id": run_id},
                validation=verdict,
            )
            save_vector(
                path := folder / f"pts_matched_pairs_{name}",
                vector,
                run["settings"]["model_type"],
                warn,
            )
            yield path
