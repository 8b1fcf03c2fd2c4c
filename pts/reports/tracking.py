"""`pts publish`: a finished run's metrics, tables and provenance, as one Weights & Biases run.

Only rows of the views and the manifest are sent. No file on disk is uploaded, so no weights are.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pts.errors import PtsError, first_line
from pts.reports.contents import open_contents, study_of
from pts.reports.exhibits import Exhibit
from pts.reports.queries import Row
from pts.store.warehouse import Warehouse
from pts.text import json_text, value_text

MOST_ROWS = 10_000
"""W&B shows no more of a table."""

# The tables whose numbers become metrics, and the columns that tell their rows apart.
_METRICS = {
    "emitted_summary": ("model_id", "event_type", "intervention_type"),
    "latent_summary": ("model_id", "readout_method", "layer"),
    "search_ends": ("granularity", "status"),
    "link_tests": ("latent_run_id", "model_id", "readout_method"),
    "audit_summary": (),
    "bank_summary": (),
    "single_answer_accuracy": ("model_id", "condition", "task_depth"),
    "stop_summary": ("model_id", "condition", "policy"),
    "sweep_summary": ("model_id", "condition"),
    "study_fits": ("split",),
    "study_checks": (),
}
_NAMED_ONLY_IF_SEVERAL = ("model_id", "intervention_type", "latent_run_id")
# The measuring is over, so this machine, its code and its console say nothing about the run.
_QUIET: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "silent": True,
}


def publish(
    warehouse: Warehouse, name: str, *, project: str | None, entity: str | None, offline: bool
) -> str:
    """Return the W&B run's address or, offline, its folder."""
    if find_spec("wandb") is None:
        raise PtsError("publishing needs the wandb extra: in the checkout, pip install '.[wandb]'")
    if os.environ.get("WANDB_MODE") == "disabled" and not offline:
        raise PtsError("WANDB_MODE is disabled, so nothing would be sent; unset it")
    run, metrics, tables = _gather(warehouse, name)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # which calls out even when offline
    import wandb

    try:
        with wandb.init(
            project=project or os.environ.get("WANDB_PROJECT") or "pts",
            entity=entity,
            name=f"{run['kind']}-{run['run_id'][:12]}",
            job_type=run["kind"],
            group=study_of(run),
            config=json.loads(json_text(run)),
            mode="offline" if offline else None,
            settings=wandb.Settings(**_QUIET),
        ) as tracked:
            for title, rows in tables.items():
                data = [list(map(_cell, row.values())) for row in rows[:MOST_ROWS]]
                table = wandb.Table(list(rows[0]), data, allow_mixed_types=True)
                tracked.log({f"tables/{title}": table}, commit=False)
            tracked.log(metrics)
            return str(Path(tracked.dir).parent if tracked.offline else tracked.url)
    except (wandb.Error, OSError, ValueError) as error:
        raise PtsError(
            f"cannot publish to W&B: {first_line(error)}\n"
            "`wandb login` sets a key, and --offline needs none. The warehouse is unchanged"
        ) from error
    finally:
        wandb.teardown()


def _gather(warehouse: Warehouse, name: str) -> tuple[Row, Row, dict[str, list[Row]]]:
    with open_contents(warehouse, [name]) as contents:
        (run,) = contents.chosen
        if run["status"] != "complete":
            raise PtsError(
                f"run {run['run_id'][:12]} is {run['status']}, and only a complete one is sent"
            )
        (page,) = contents.run_pages([run])
        findings = contents.strongest_findings(run["run_id"], MOST_ROWS)
    metrics = {f"events/{kind}": count for kind, count in page.counts.items()}
    tables: dict[str, list[Row]] = defaultdict(list, {"findings": findings} if findings else {})
    for exhibit in page.exhibits:
        tables[exhibit.name] += [exhibit.key | row for row in exhibit.rows]
        metrics |= _metrics_of(exhibit)
    for title, rows in tables.items():
        metrics[f"rows/{title}/sent"] = min(len(rows), MOST_ROWS)
        metrics[f"rows/{title}/total"] = rows[0].get("total", len(rows))
    return run, metrics, tables


def _metrics_of(table: Exhibit) -> Iterator[tuple[str, Any]]:
    if (grain := _METRICS.get(table.name)) is None:
        return
    named = [c for c in grain if c not in _NAMED_ONLY_IF_SEVERAL or _varies(table.rows, c)]
    for row in table.rows:
        path = [table.name, *(str(row[column]) for column in named if row[column] is not None)]
        for column, value in row.items():
            if column not in grain and type(value) in (int, float):
                yield "/".join([*path, column]), value


def _varies(rows: Sequence[Row], column: str) -> bool:
    return len({row[column] for row in rows}) > 1


def _cell(value: Any) -> Any:
    return value if value is None or isinstance(value, str | int | float) else value_text(value)
