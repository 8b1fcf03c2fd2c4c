"""`pts runs`: listing runs, and naming, tagging or retracting one."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from pts.cli.formats import Format, print_rows
from pts.cli.options import Text, WarehouseOption, option
from pts.cli.query import FormatOption, open_or_empty
from pts.cli.terminal import say
from pts.errors import PtsError
from pts.run_listing import Row, folded, listed_runs
from pts.store.run_index import run_index
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from pts.text import count_of, json_text

Words = list[str] | None

_MOST_SETTINGS = 6


def runs(
    run: Annotated[
        Text, typer.Argument(help="A run's name, a prefix of its id, latest, or tag:NAME.")
    ] = None,
    name: Annotated[Text, option("Name the run, for use wherever an id goes.")] = None,
    tag: Annotated[Words, option("Tag it. May be repeated.", metavar="TAG")] = None,
    untag: Annotated[Words, option("Remove a tag.", metavar="TAG")] = None,
    retract: Annotated[
        bool, option("Hide it, and what was made from it, from views and exports.", "--retract")
    ] = False,
    reason: Annotated[Text, option("Why it is retracted.")] = None,
    restore: Annotated[bool, option("Undo --retract.", "--restore")] = False,
    show_all: Annotated[bool, option("List retracted runs, and each of a study.", "--all")] = False,
    form: FormatOption = Format.TABLE,
    warehouse_path: WarehouseOption = None,
) -> None:
    """List the runs; or show, name, tag or retract one.

    The list gives the settings in which runs of one kind differ. One run is shown as its manifest.

    \b
    Examples:
      pts runs
      pts runs latest --name baseline --tag paper
      pts runs baseline --retract --reason "wrong grader"
    """
    warehouse = open_or_empty(warehouse_path)
    if retract and restore:
        raise PtsError("give --retract or --restore, not both")
    if reason is not None and not retract:
        raise PtsError("--reason goes with --retract")
    changes = {"name": name, "tags": tag, "untag": untag, "reason": reason}
    changes |= {"is_retracted": retract} if retract or restore else {}  # type: ignore[dict-item]
    if given := {key: value for key, value in changes.items() if value is not None}:
        if run is None:
            raise PtsError("say which run, as in `pts runs latest --name baseline`")
        _change(warehouse, run_index(warehouse).select([run]), given)
    elif run is None or run.startswith("tag:"):
        rows = listed_runs(warehouse)
        tagged = run and run_index(warehouse).select([run])
        _print([row for row in rows if not tagged or row["run_id"] in tagged], form, show_all)
    elif form is Format.CSV:
        raise PtsError("a manifest is printed as JSON; leave out --format, or the run")
    else:
        print(json_text(find_run(warehouse, run, or_retracted=True), indent=2))


def _change(warehouse: Warehouse, run_ids: Sequence[str], changes: dict[str, Any]) -> None:
    from pts.store.labels import label_run
    from pts.store.writer import Writer

    if changes.get("name") and len(run_ids) > 1:
        raise PtsError(f"{len(run_ids)} runs have that tag, and a name is of one run")
    before, writer = run_index(warehouse).retracted, Writer(warehouse)
    with writer.transaction():
        for run_id in run_ids:
            label_run(writer, run_id, **changes)
    index = run_index(warehouse)
    for run_id in run_ids:
        label = index.label(run_id)
        parts = [
            f"named {label.name}" if label.name else "",
            f"tagged {', '.join(label.tags)}" if label.tags else "",
            "retracted" if run_id in index.retracted else "restored" * (run_id in before),
        ]
        print(f"Run {run_id[:12]} is {'; '.join(filter(None, parts)) or 'without a name or tag'}.")
    if others := sorted((before ^ index.retracted) - set(run_ids)):
        print(f"So are the runs that read it: {' '.join(run_id[:12] for run_id in others)}")


def _print(rows: Sequence[Row], form: Format, show_all: bool) -> None:
    shown = [row for row in rows if show_all or row["status"] != "retracted"]
    if form is Format.TABLE:
        lines = [_line(row) for row in (shown if show_all else folded(shown))]
        names = [
            n
            for n in (lines[0] if lines else ["run_id"])
            if not lines or any(line[n] != "" for line in lines)
        ]
    else:
        lines, names = shown, [*(shown[0] if shown else ["run_id"])]
    print_rows(names, ([line[name] for name in names] for line in lines), form)
    if hidden := len(rows) - len(shown):
        say(f"--all lists {count_of(hidden, 'retracted run')} too.")


def _line(row: Row) -> Row:
    settings = [f"{key}={json_text(value).strip(chr(34))}" for key, value in row["differs"].items()]
    more = [f"and {len(settings) - _MOST_SETTINGS} more"] * (len(settings) > _MOST_SETTINGS)
    started = row["started_at"]
    return {
        "run_id": row["run_id"][:12],
        "name": row["name"] or "",
        "tags": ",".join(row["tags"]),
        "kind": row["kind"] or "",
        "status": row["status"],
        "started": f"{started.astimezone():%Y-%m-%d %H:%M}" if started else "",
        "events": "" if row["events"] is None else row["events"],
        "model_id": row["model_id"] or "",
        "dataset_id": row["dataset_id"] or "",
        "differs": " ".join([*settings[:_MOST_SETTINGS], *more]),
    }
