"""`pts import`, `pts migrate` and `pts audit`: bringing results in, and checking them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pts.cli.flags import with_flags
from pts.cli.options import (
    OUTPUT_PATH,
    Text,
    WarehouseOption,
    option,
)
from pts.cli.progress import ProgressDisplay, import_progress, shown
from pts.cli.terminal import say
from pts.errors import PtsError
from pts.runners.job_settings import AuditSettings
from pts.runners.settings import HubSplit
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable

if TYPE_CHECKING:
    from pts.ingest.importer import Imported

StrictOption = Annotated[bool, option("Store nothing if any record is bad.", "--strict")]


@with_flags(HubSplit)
def import_(
    paths: Annotated[list[str], typer.Argument(help="Files, folders or hub datasets.")],
    strict: StrictOption = False,
    terminal: Annotated[
        bool, option("Looped results are of absorbing-terminal tasks.", "--terminal")
    ] = False,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Add event files, other tools' results, or another warehouse's runs.

    It reads codelion/pts's JSONL, JSON and Parquet, gzipped or not, Thought Anchors folders and
    LoopFormer results. No event is stored twice, and a record that cannot be used is kept in the
    `rejects` view. A warehouse's runs are merged whole, with their ids.

    \b
    Examples:
      pts import pivotal_tokens.jsonl thought_anchors.jsonl
      pts import colleagues-warehouse
    """
    from pts.ingest.importer import ImportOptions, import_sources

    options = ImportOptions(strict=strict, terminal=terminal, on_batch=import_progress(), **given)
    has_failed = False
    for result in import_sources(paths, Warehouse(warehouse_path), options):
        tally = result.tally
        if merged := result.merged:
            counts = f"{count_of(merged.added, 'run')} added, {merged.present} already present"
            print(printable(f"{result.source}: {counts}"))
            for line in merged.notes:
                say(f"  {line}")
        if tally.records:
            print(
                printable(result.source)
                + f": {tally.added} added, {tally.present} already present, "
                + f"{tally.rejected} rejected (run {result.run_id[:12]})"
            )
        if tally.rejected:
            say_first_rejects([result])
            say('  `pts sql "from rejects"` has each of them, as it was.')
        if result.shortfall:
            say(f"  The run is marked failed, because {result.shortfall}.")
        if result.error:
            has_failed = True
            say(f"error: {result.error}")
    if has_failed:
        raise typer.Exit(1)


@with_flags(HubSplit)
def migrate(
    input_path: Annotated[str, option("A file, folder or hub dataset that `pts import` reads.")],
    output_path: Annotated[Path, option("The JSONL file to write.", *OUTPUT_PATH)],
    strict: Annotated[bool, option("Write nothing if any record is bad.", "--strict")] = False,
    **given: Any,
) -> None:
    """Write legacy records as events, each id once.

    \b
    Example:
      pts migrate --input-path pivotal_tokens.jsonl --output-path events.jsonl
    """
    from pts.collection.event_storage import EventStorage
    from pts.ingest.importer import ImportOptions, scratch_warehouse

    refuse_to_overwrite(input_path, output_path)
    options = ImportOptions(strict=strict, on_batch=import_progress(), **given)
    with scratch_warehouse(input_path, options) as (warehouse, results):
        EventStorage(warehouse.path).save(output_path)
        added = count_of(sum(result.tally.added for result in results), "event")
        repeats = count_of(sum(result.tally.present for result in results), "repeat")
        print(printable(f"{output_path}: {added}, with {repeats} merged in"))
        keep_rejects(warehouse, results, output_path)


@with_flags(AuditSettings)
def audit(
    run: Annotated[Text, option("Audit one import run. [default: all]")] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Check imported pivots against the 1 - π bound, with no sampling.

    A token that the sampler draws with probability π moves P(success) by at most 1 - π. Give the
    sampler settings of the search that found the pivots. Verdicts go to the `audits` view.

    \b
    Example:
      pts audit --model HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.6
    """
    from pts.runners.jobs.audit import ASSUMPTION, AuditPivots
    from pts.store.catalog import open_views
    from pts.store.duck import fetch
    from pts.store.runs import run_with_effects

    settings, warehouse = AuditSettings.checked(**given), Warehouse.open(warehouse_path)
    source_run_id = None if run is None else run_with_effects(warehouse, run)["run_id"]
    run_id = shown(AuditPivots(settings, warehouse, ProgressDisplay(), source_run_id))
    with open_views(warehouse, ["audit_summary"], [run_id]) as connection:
        (counts,) = fetch(connection, "from audit_summary where run_id = ?", run_id)
    print(
        "{ruled_out} of {pivots} pivots are ruled out, {possible} are possible, "
        "and {unverifiable} are unverifiable.".format_map(counts),
        "Threshold {prob_threshold}; temperature {temperature}, top-k {top_k}, top-p {top_p}, "
        "min-p {min_p}.".format_map(vars(settings)),
        ASSUMPTION,
        f"The `audits` view has each verdict, as run {run_id[:12]}.",
        sep="\n",
    )


def say_first_rejects(results: Sequence["Imported"]) -> None:
    for result in results:
        for reject in result.tally.first_rejects:
            say(f"  {reject.file}, line {reject.line}: {reject.reason}")


def keep_rejects(warehouse: "Warehouse", results: Sequence["Imported"], beside: Path) -> None:
    """Write a temporary warehouse's rejects to a file, so that they outlive it."""
    from pts.exports.files import write_rejects
    from pts.store.runs import run_rows

    if count := sum(result.tally.rejected for result in results):
        run_ids = dict.fromkeys(result.run_id for result in results)
        rows = (row for run_id in run_ids for row in run_rows(warehouse, run_id, "rejects", "*"))
        say(f"{count_of(count, 'record')} rejected, and kept in {write_rejects(beside, rows)}:")
        say_first_rejects(results)


def refuse_to_overwrite(source: str, target: Path) -> None:
    if Path(source).exists() and target.exists() and target.samefile(source):
        raise PtsError(f"{target} is the input, which is never changed; name another output")
