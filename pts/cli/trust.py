"""`pts replay`, `pts verify` and `pts compact`: confirming what a warehouse holds."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pts import replay as replays
from pts.cli.flags import with_flags
from pts.cli.options import (
    RunArgument,
    WarehouseOption,
    option,
)
from pts.cli.progress import ProgressDisplay
from pts.cli.terminal import note, say
from pts.errors import PtsError
from pts.store.run_index import run_index
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable


@with_flags(replays.Overrides)
def replay(
    run: RunArgument = "latest", warehouse_path: WarehouseOption = None, **given: Any
) -> None:
    """Make a run again from its manifest, and compare every id, token and value.

    It prints exact, or the first difference, and changes nothing. A changed model, dataset,
    runtime, device or dtype is refused by name. A grader that the manifest names is run.

    \b
    Examples:
      pts replay latest
      pts replay 3f2a --model ./moved/checkpoint --dataset ./moved/questions.jsonl
    """
    warehouse = Warehouse.open(warehouse_path)
    stored, moved = find_run(warehouse, run), replays.Overrides.checked(**given)
    inputs = filter(
        None, (moved.model or stored["model_id"], moved.dataset or stored["dataset_id"])
    )
    note(f"Replaying {stored['kind']} run {stored['run_id'][:12]}: {', '.join(inputs) or 'links'}.")
    with ProgressDisplay(shows_notes=False) as progress:
        comparison = replays.replay(warehouse, stored, moved, progress)
    if comparison.difference:
        print(printable(f"different: {comparison.difference}"))
        raise typer.Exit(1)
    counts = ", ".join(f"{table} {count:,}" for table, count in comparison.rows.items())
    note(f"Rows compared: {counts or 'none'}.")
    print("exact")


def verify(warehouse_path: WarehouseOption = None) -> None:
    """Check every segment's hash, and that ids, links and transitions fit together.

    It prints each damaged file, and then exits with 1.

    \b
    Example:
      pts verify --warehouse results
    """
    from pts.store import verification

    warehouse = Warehouse.open(warehouse_path)
    if not (warehouse.exists() or (warehouse.path / "staging").exists()):
        raise PtsError(f"{warehouse.path} is empty, so there is nothing to verify; check the path")
    found = verification.verify(warehouse)
    for problem in found.problems:
        print(printable(f"{problem.file} {problem.description}"))
    if found.unchecked_tables:
        say(f"The rows of {', '.join(found.unchecked_tables)} cannot be checked until then.")
    if found.problems:
        count = count_of(len({problem.file for problem in found.problems}), "damaged file")
        raise PtsError(
            f"the warehouse has {count}; restore each, retract its run, or remove a stray"
        )
    if retracted := run_index(warehouse).retracted:
        note(f"Not checked: {count_of(len(retracted), 'retracted run')}.")
    print(f"ok: {count_of(found.segments, 'segment')}, {count_of(found.rows, 'row')}")


def compact(
    to: Annotated[Path, option("A new folder for the copy.")],
    keep: Annotated[
        list[str] | None,
        option("Copy only this run, or tag:NAME, and what it needs.", metavar="RUN"),
    ] = None,
    drop: Annotated[
        list[str] | None,
        option("Leave out this run, or tag:NAME, and what needs it.", metavar="RUN"),
    ] = None,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Copy the warehouse, or chosen runs, into few files.

    The original stays as it is. --keep and --drop may be repeated.

    \b
    Examples:
      pts compact --to warehouse-compact
      pts compact --keep baseline --to for-a-colleague
    """
    from pts.store import copying

    warehouse = Warehouse.open(warehouse_path)
    run_ids, before, after = copying.compact(warehouse, to, keep or (), drop or ())
    print(printable(f"{to} holds the rows of {count_of(before, 'segment')} in {after:,}."))
    if keep or drop:
        retracted = run_index(warehouse).retracted
        listed = " ".join(r[:12] + " (retracted)" * (r in retracted) for r in run_ids)
        print(f"It has {count_of(len(run_ids), 'run')}: {listed}")
