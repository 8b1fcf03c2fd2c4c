"""Prints a looped run's main tables. Every number comes from a view."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from pts.cli.formats import Format, print_rows
from pts.errors import PtsError
from pts.store.catalog import fetch, open_views
from pts.store.warehouse import Warehouse
from pts.text import printable

Rows = Sequence[Mapping[str, Any]]

_MOST_COLUMNS = 16
_AT_A_FEW_LOOPS = "({0} in (0, 3, 6, 12, 24) or bit_count({0}) = 1 or {0} = max({0}) over ())"
_TABLES = {
    "One answer per example": """
        select condition, task_depth, examples, correct, accuracy, invalid, truncated
        from single_answer_accuracy where run_id = $1 order by all""",
    "Real early stopping": """
        select condition, examples, accuracy, exact_stop_rate as exact, early_stop_rate as early,
            late_stop_rate as late, cap_fallback_rate as capped, mean_loops, p50_latency_seconds
        from stop_summary where run_id = $1 order by all""",
    "Once the answer has settled, over all loops": """
        select condition, sum(wrong_to_right) as repairs, sum(wrong_denominator) as of_wrong,
            sum(right_to_wrong) as damages, sum(right_denominator) as of_right
        from repair_damage where run_id = $1 and scope = 'post_nominal'
        group by all order by all""",
    "What the next loop did, at a few loops": f"""
        select condition, loop_index, examples, wrong_to_right as repairs, repair_rate,
            right_to_wrong as damages, damage_rate, net_gain
        from repair_damage where run_id = $1 and scope = 'post_nominal'
        qualify {_AT_A_FEW_LOOPS.format("loop_index")} order by all""",
    "Survival from the first right answer": f"""
        select condition, extra_loops, solved, never_solved, observed, censored,
            continuously_correct as still_right, survival
        from survival where run_id = $1
        qualify {_AT_A_FEW_LOOPS.format("extra_loops")} order by all""",
}


def print_loop_report(warehouse: Warehouse, run_id: str) -> None:
    with open_views(warehouse) as connection:
        query = "from accuracy_heatmap where run_id = $1 order by condition, task_depth, loop_index"
        cells = fetch(connection, query, run_id)
        tables = {title: fetch(connection, query, run_id) for title, query in _TABLES.items()}
    if not cells:
        raise PtsError(f"run {run_id[:12]} has no per-loop readouts; `pts runs` lists the others")
    print(printable(f"Run {run_id[:12]} is {cells[0]['run_status']}, in {warehouse.path}"))
    is_sweep = not any(list(tables.values())[:2])
    for condition, rows in groupby(cells if is_sweep else (), key=lambda cell: cell["condition"]):
        suffix = f", for {printable(condition)}" if condition else ""
        print(f"\nFinal answer right (%), by task depth and loop{suffix}:")
        _print_heatmap(list(rows))
    for title, found in tables.items():
        if found:
            print(f"\n{title}:")
            names = [n for n in found[0] if n != "condition" or any(row[n] for row in found)]
            print_rows(
                names, ([_rounded(row[name]) for name in names] for row in found), Format.TABLE
            )
    if is_sweep and not any(tables.values()):
        print("\nThese tasks go on past their depth, so a later change is no repair or damage.")


def _print_heatmap(cells: Rows) -> None:
    loops = sorted({cell["loop_index"] for cell in cells})
    if len(loops) > _MOST_COLUMNS:
        head = _MOST_COLUMNS // 2
        stride = -(-(len(loops) - head) // head)
        loops = loops[:head] + loops[: head - 1 : -stride][::-1]
    rows = []
    for depth, same in groupby(cells, key=lambda cell: cell["task_depth"]):
        by_loop = {cell["loop_index"]: cell for cell in same}
        percents = [
            round(100 * by_loop[n]["final_accuracy"]) if n in by_loop else None for n in loops
        ]
        rows.append([depth, max(cell["examples"] for cell in by_loop.values()), *percents])
    print_rows(["depth", "tasks", *map(str, loops)], rows, Format.TABLE)


def _rounded(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value
