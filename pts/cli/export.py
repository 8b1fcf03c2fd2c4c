"""`pts export` and `pts push`: taking results to where people use them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pts.cli.data import keep_rejects, refuse_to_overwrite
from pts.cli.flags import with_flags
from pts.cli.options import (
    OUTPUT_PATH,
    Text,
    WarehouseOption,
    option,
)
from pts.cli.progress import ProgressDisplay, import_progress
from pts.cli.terminal import note, say, warn_of_unfinished
from pts.errors import PtsError
from pts.exports.settings import Export, ExportSettings, Visibility
from pts.store.runs import find_run, list_runs, run_with_effects
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable

if TYPE_CHECKING:
    from pts.schema.events import CausalReasoningEvent


@with_flags(ExportSettings)
def export(
    output_path: Annotated[
        Path, option("The file to write: .jsonl, .jsonl.gz or .parquet.", *OUTPUT_PATH)
    ],
    input_path: Annotated[Text, option("Export from this file. [default: the warehouse]")] = None,
    run: Annotated[list[str] | None, option("Export this run; repeatable. [default: all]")] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Write events, training data or steering vectors, from runs or from a file.

    A pivot of `pts run` keeps that run's sampler and grader. The dataset, grader and sampler flags
    are for pairing imported pivots.

    \b
    Examples:
      pts export --run latest --format dpo --output-path pairs.jsonl
      pts export --format stepwise --test-share 0.1 --output-path steps.parquet
      pts export --input-path events.jsonl --format steering --output-path vectors.parquet
    """
    from pts.exports.export import describe_left_out, export_events, export_steps, kinds_in
    from pts.exports.splits import held_out_path
    from pts.ingest.importer import ImportOptions, scratch_warehouse

    job = Export.from_options(output_path, **given)
    with ExitStack() as stack:
        if input_path and warehouse_path and job.settings.format != "dpo":
            raise PtsError("--input-path names the events, so --warehouse does not apply")
        if input_path is None or (Path(input_path).is_dir() and Warehouse(input_path).exists()):
            job.warehouse = job.keeper = Warehouse.open(input_path or warehouse_path)
        elif run:
            raise PtsError("--input-path names a file, so --run does not apply")
        elif job.settings.format == "stepwise":
            raise PtsError("steps take their labels from a warehouse's curves, which no file has")
        else:
            refuse_to_overwrite(input_path, output_path)
            if job.settings.test_share:
                refuse_to_overwrite(input_path, held_out_path(output_path))
            refuse_to_overwrite(input_path, Path(job.settings.tokens_output_path or output_path))
            options = ImportOptions(on_batch=import_progress())
            job.warehouse, results = stack.enter_context(scratch_warehouse(input_path, options))
            keep_rejects(job.warehouse, results, output_path)
        job.keeper = Warehouse(warehouse_path) if input_path and warehouse_path else job.keeper
        job.observer = stack.enter_context(ProgressDisplay())
        runs = _runs_named(job.warehouse, run or (), kinds_in(job))
        if job.settings.format == "stepwise":
            export_steps(
                list({r["run_id"]: r for r in runs}.values()) or list_runs(job.warehouse), job
            )
        else:
            export_events(_events_of(job.warehouse, runs), job)
    for path, count in job.written.items():
        print(printable(f"{path}: {count_of(count, 'record')}"))
    if job.left_out:
        note(f"{describe_left_out(job)}.")
    if job.url:
        print(job.url)


@with_flags(Visibility)
def push(
    input_path: Annotated[Path, option("A file that `pts export` wrote.")],
    hf_repo_id: Annotated[str, option("The hub dataset, as in user/name.")],
    no_readme: Annotated[bool, option("Upload no dataset card.", "--no-readme")] = False,
    model: Annotated[Text, option("The model to name on the card. [default: the file's]")] = None,
    example_prompt: Annotated[Text, option("A prompt to show on the card.")] = None,
    **given: Any,
) -> None:
    """Upload a file to a Hugging Face dataset repository, with a dataset card.

    A README that someone wrote or edited is kept.

    \b
    Example:
      pts push --input-path pairs.jsonl --hf-repo-id me/my-pairs --private
    """
    from pts.exports import hub

    upload = hub.Upload(
        repo_id=hf_repo_id,
        with_card=not no_readme,
        model=model,
        example_prompt=example_prompt,
        **given,
    )
    print(hub.push([input_path], upload, say))


def _runs_named(
    warehouse: Warehouse, names: Sequence[str], kinds: Sequence[str]
) -> list[dict[str, Any]]:
    """A run that only adds to another, and has none of these kinds, stands for that one."""
    holders = {segment.run_id for segment in warehouse.segments() if segment.table in kinds}
    runs = [find_run(warehouse, name) for name in names]
    for place, run in enumerate(runs):
        if run["run_id"] not in holders:
            runs[place] = source = run_with_effects(warehouse, run["run_id"])
            if source["run_id"] != run["run_id"]:
                note(f"Run {run['run_id'][:12]} adds to {source['run_id'][:12]}; exporting that.")
    warn_of_unfinished(runs or list_runs(warehouse))
    return runs


def _events_of(
    warehouse: Warehouse, runs: Sequence[dict[str, Any]]
) -> Iterator["CausalReasoningEvent"]:
    from pts.collection.event_storage import EventStorage
    from pts.store.selection import each_once

    storage = EventStorage(warehouse.path)
    yield from each_once([storage.filter(run_id=run["run_id"]) for run in runs] or [storage])
