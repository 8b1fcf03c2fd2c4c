"""`pts fit-jlens`, `pts enrich`, `pts link` and `pts intervene`: the latent scale."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.data import refuse_to_overwrite, say_first_rejects
from pts.cli.flags import with_flags
from pts.cli.latent_report import print_enrichment, print_interventions, print_links
from pts.cli.options import (
    OUTPUT_PATH,
    ShuffleOption,
    Text,
    WarehouseOption,
    Whole,
    option,
)
from pts.cli.progress import ProgressDisplay, import_progress, shown
from pts.cli.terminal import note, say, warn_of_unfinished
from pts.errors import PtsError
from pts.runners.job_settings import EnrichSettings, FitSettings, InterventionSettings
from pts.runners.settings import LinkSettings
from pts.schema.events import EVENT_LATENT, MEASURED
from pts.store.runs import find_run, last_run_with, run_rows, run_with_effects
from pts.store.warehouse import Warehouse
from pts.text import count_of, printable

InputOption = Annotated[Text, option("Import this file first, and use its events.")]
OutputOption = Annotated[
    Path | None, option("Also write the linked events to this file.", *OUTPUT_PATH)
]


@with_flags(FitSettings)
def fit_jlens(
    output_path: Annotated[Path, option("The folder for jlens.npz and config.json.", *OUTPUT_PATH)],
    **given: Any,
) -> None:
    """Fit a Jacobian lens to a model, in float32. Repeating the command resumes it.

    \b
    Example:
      pts fit-jlens --calibration-file texts.txt --output-path lens
    """
    settings = FitSettings.checked(**given)
    if output_path.is_file():
        raise PtsError(f"{output_path} is a file, but a lens is a folder; name another")

    from pts.runners.lens.fitting import fit_lens

    with ProgressDisplay() as progress:
        fit_lens(settings, output_path, progress)
    print(printable(f"{output_path} holds the lens. Read with it by --readout-method jlens."))


@with_flags(EnrichSettings)
def enrich(
    run: Annotated[
        Text, option("The run to enrich. [default: the last with tokens or sentences]")
    ] = None,
    input_path: InputOption = None,
    output_path: OutputOption = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    with_latent: Annotated[bool, option("", "--with-latent", hidden=True)] = False,
    **given: Any,
) -> None:
    """Append what a lens reads before each finding or fork, and link them.

    No stored row changes. Each lens, with its settings, is a run of its own.

    \b
    Examples:
      pts enrich --run latest --readout-method jlens --jlens-path lens --shuffle-control
      pts enrich --input-path pivotal_tokens.jsonl --output-path enriched.jsonl
    """
    settings = EnrichSettings.checked(**given)
    warehouse, sources = _sources([run] if run else [], input_path, [output_path], warehouse_path)
    if len(sources) > 1:
        raise PtsError(f"{input_path} holds several files; give one at a time")
    if not sources:
        last = last_run_with(warehouse, MEASURED, "findings or forks")
        _, sources = _sources([last], None, [], warehouse.path)

    from pts.runners.jobs.enrich import Enrich

    run_id = shown(Enrich(settings, warehouse, ProgressDisplay(), *sources))
    print_enrichment(warehouse, run_id)
    print_links(warehouse, run_id, with_tests=shuffle_control)
    if output_path:
        _write_events(output_path, warehouse, [*sources, run_id], run_id)


@with_flags(LinkSettings)
def link(
    run: Annotated[
        list[str] | None, option("A run, with its enrichments; repeatable. [default: all]")
    ] = None,
    input_path: InputOption = None,
    output_path: OutputOption = None,
    edges_output_path: Annotated[Path | None, option("Also write the links to this file.")] = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Append scored latent → token → sentence links, with no model.

    \b
    Examples:
      pts link --link-threshold 0.6 --shuffle-control
      pts link --input-path enriched.jsonl --output-path linked.jsonl
    """
    from pts.runners.jobs.link import Link
    from pts.runners.links.linking import with_relatives

    settings, outputs = LinkSettings.checked(**given), [output_path, edges_output_path]
    warehouse, sources = _sources(run or [], input_path, outputs, warehouse_path)
    run_ids = (sources if input_path else with_relatives(warehouse, sources)) or None
    run_id = shown(Link(settings, warehouse, ProgressDisplay(), run_ids))
    print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
    print_links(warehouse, run_id, with_tests=shuffle_control)
    if output_path:
        _write_events(output_path, warehouse, run_ids or [None], run_id)
    if edges_output_path:
        _write_edges(edges_output_path, warehouse, run_id)


@with_flags(InterventionSettings)
def intervene(
    event_ids: Annotated[
        list[str] | None, typer.Argument(help="Latent events. [default: a run's strongest]")
    ] = None,
    run: Annotated[Text, option("That run. [default: the last with latent events]")] = None,
    max_events: Annotated[Whole, option("How many of its events. [default: 3]", min=1)] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Remove or add a metatoken's direction in the model, and measure P(success).

    It is compared with the untouched model, and with random edits of the same norm. An event in a
    trace of `pts run` keeps that run's sampler and grader; those flags are for imported events.

    \b
    Examples:
      pts intervene --max-events 5
      pts intervene latent_evt_9f90eb76b03b --mode add --strength 0.5 --dataset questions.jsonl
    """
    if event_ids and (run or max_events):
        raise PtsError("event ids say what to test, so --run and --max-events do not apply")
    settings, warehouse = InterventionSettings.checked(**given), Warehouse.open(warehouse_path)
    event_ids = event_ids or _strongest(warehouse, run, max_events or 3)

    from pts.runners.jobs.intervene import Intervene

    print_interventions(
        warehouse, shown(Intervene(settings, warehouse, ProgressDisplay(), event_ids))
    )


def _sources(
    names: Sequence[str], input_path: str | None, outputs: Sequence[Path | None], path: Path | None
) -> tuple[Warehouse, list[str]]:
    """Return the runs that were named, or those of the input. A derived run means its source."""
    from pts.ingest.importer import ImportOptions, import_sources

    if len({output.resolve() for output in outputs if output}) < sum(map(bool, outputs)):
        raise PtsError("events and links need a file each; name two")
    for output in filter(None, outputs):
        if output.is_dir() or not output.suffix:
            raise PtsError(f"{output} is not the name of a .jsonl file; see also --warehouse")
        refuse_to_overwrite(input_path or "", output)
    if input_path is None:
        warehouse = Warehouse.open(path)
        runs = [run_with_effects(warehouse, name) for name in names]
        warn_of_unfinished(runs)
        return warehouse, [run["run_id"] for run in runs]
    if names:
        raise PtsError("--input-path names a file, so --run does not apply")
    warehouse, options = Warehouse(path), ImportOptions(on_batch=import_progress())
    results = list(import_sources([input_path], warehouse, options))
    for result in results:
        if result.error:
            raise PtsError(result.error)
        note(f"{result.source} is run {result.run_id[:12]}.")
    if rejected := sum(result.tally.rejected for result in results):
        say(f"{count_of(rejected, 'record')} rejected, and kept in the `rejects` view:")
        say_first_rejects(results)
    return warehouse, [result.run_id for result in results]


def _strongest(warehouse: Warehouse, name: str | None, count: int) -> list[str]:
    from pts import sql
    from pts.store.catalog import open_views
    from pts.store.duck import fetch

    run_id = (
        find_run(warehouse, name)["run_id"]
        if name
        else last_run_with(warehouse, [EVENT_LATENT], "latent events; `pts enrich` adds some")
    )
    query = sql.query("strongest_latents")
    with open_views(warehouse, sql.mentioned_in(query), [run_id]) as connection:
        rows = fetch(connection, query, run_id, count)
    if not rows:
        raise PtsError(f"run {run_id[:12]} has no latent events; `pts enrich` adds some")
    return [row["event_id"] for row in rows]


def _write_events(
    path: Path, warehouse: Warehouse, run_ids: Sequence[str | None], link_run_id: str
) -> None:
    from pts.collection.event_storage import linked_by
    from pts.exports.files import write_records
    from pts.exports.shapes import EVENT_COLUMNS
    from pts.store.selection import each_once

    events = each_once([linked_by(warehouse, link_run_id, run_id) for run_id in run_ids])
    count = write_records(path, (event.to_dict() for event in events), EVENT_COLUMNS)
    note(f"{path} holds {count_of(count, 'event')}.")


def _write_edges(path: Path, warehouse: Warehouse, run_id: str) -> None:
    from pts.exports.files import write_records
    from pts.exports.shapes import EDGE_COLUMNS

    columns = "source_event_id, target_event_id, link_type, strength as score, evidence"
    rows = run_rows(warehouse, run_id, "links", columns)
    edges = (row | {"evidence": json.loads(row["evidence"])} for row in rows)
    note(f"{path} holds {count_of(write_records(path, edges, EDGE_COLUMNS), 'link')}.")
