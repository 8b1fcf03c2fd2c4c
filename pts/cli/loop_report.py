"""Prints a looped run's main tables. Every number comes from a view."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from pts import sql
from pts.cli.formats import Format, print_rows
from pts.errors import PtsError
from pts.reports.captions import lens_target
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse
from pts.text import printable

Rows = Sequence[Mapping[str, Any]]

_MOST_COLUMNS = 16
_CELLS = """
    select *, _percent(final_accuracy) as percent from accuracy_heatmap where run_id = $1
    order by condition, task_depth, loop_index"""
_LENS = sql.query("lens", "reports").replace("$chosen", "run_id = $1")
_TABLES = {
    "One answer per example": "loop_answers",
    "Real early stopping": "loop_stops",
    "By cohort of step counts": "loop_cohorts",
    "Beside the base model": "loop_cost",
    "The direct head against the coda, in steps": "loop_direct",
    "Once the answer has settled, over all loops": "loop_totals",
    "What the next loop did, at a few loops": "loop_repair",
    "Survival from the first right answer": "loop_survival",
}


def print_loop_report(warehouse: Warehouse, run_id: str) -> None:
    cells, (parts,) = _fetched(warehouse, run_id, [_CELLS, sql.query("loop_parts")])
    if not cells:
        raise PtsError(f"run {run_id[:12]} has no per-loop readouts; `pts runs` lists the others")
    print(printable(f"Run {run_id[:12]} is {cells[0]['run_status']}, in {warehouse.path}"))
    wanted = [name for name, is_there in parts.items() if is_there]
    queries = [_LENS if name == "loop_lens" else sql.query(name) for name in wanted]
    tables = dict(zip(wanted, _fetched(warehouse, run_id, queries), strict=True))
    is_sweep = not (parts["loop_answers"] or parts["loop_stops"])
    for condition, rows in groupby(cells if is_sweep else (), key=lambda cell: cell["condition"]):
        suffix = f", for {printable(condition)}" if condition else ""
        print(f"\nFinal answer right (%), by task depth and loop{suffix}:")
        _print_heatmap(list(rows), {"task_depth": "depth", "examples": "tasks"})
    if lens := tables.get("loop_lens"):
        print(f"\nThe lens reads {lens_target(lens)} (%), by layer and loop:")
        _print_heatmap(lens, {"layer": "layer"})
    for title, query in _TABLES.items():
        if found := tables.get(query):
            print(f"\n{title}:")
            names = [n for n in found[0] if n != "condition" or any(row[n] for row in found)]
            print_rows(
                names, ([_rounded(row[name]) for name in names] for row in found), Format.TABLE
            )
    if is_sweep and not parts["loop_totals"]:
        print("\nThese tasks go on past their depth, so a later change is no repair or damage.")


def _fetched(warehouse: Warehouse, run_id: str, queries: Sequence[str]) -> list[Rows]:
    with open_views(warehouse, sql.mentioned_in(" ".join(queries)), [run_id]) as connection:
        return [fetch(connection, query, run_id) for query in queries]


def _print_heatmap(cells: Rows, headings: Mapping[str, str]) -> None:
    """The first of the `headings` is what the rows are by."""
    loops = sorted({cell["loop_index"] for cell in cells})
    if len(loops) > _MOST_COLUMNS:
        head = _MOST_COLUMNS // 2
        stride = -(-(len(loops) - head) // head)
        loops = loops[:head] + loops[: head - 1 : -stride][::-1]
    rows = []
    for _, same in groupby(cells, key=lambda cell: cell[next(iter(headings))]):
        by_loop = {cell["loop_index"]: cell for cell in same}
        percents = [by_loop[n]["percent"] if n in by_loop else None for n in loops]
        rows.append([*(max(cell[key] for cell in by_loop.values()) for key in headings), *percents])
    print_rows([*headings.values(), *map(str, loops)], rows, Format.TABLE)


def _rounded(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value
