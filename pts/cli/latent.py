"""`pts fit-jlens`, `pts enrich`, `pts link` and `pts intervene`: the latent scale."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pts.cli.data import refuse_to_overwrite, say_first_rejects
from pts.cli.options import (
    OUTPUT_PATH,
    AnswerKeyOption,
    BatchSizeOption,
    ConfigOption,
    DeviceOption,
    DtypeOption,
    ExecutorOption,
    JlensPathOption,
    KeepOption,
    LayerFractionOption,
    LayersOption,
    LinkThresholdOption,
    LogLevelOption,
    MaxNewTokensOption,
    MinPOption,
    MinReadoutOption,
    MismatchOption,
    ModelOption,
    OracleOption,
    PromptTemplateOption,
    QueryKeyOption,
    ReadoutMethodOption,
    ReadoutTopKOption,
    Real,
    RevisionOption,
    ShuffleOption,
    SplitOption,
    TemperatureOption,
    Text,
    TopKOption,
    TopPOption,
    TrustOption,
    WarehouseOption,
    Whole,
    WindowOption,
    WorkersOption,
    given_options,
    option,
    parse_layers,
)
from pts.cli.terminal import note, say, warn_of_unfinished
from pts.errors import PtsError, brief
from pts.text import count_of, printable

if TYPE_CHECKING:
    from pts.store.warehouse import Warehouse

InputOption = Annotated[Text, option("Import this file first, and use its events.")]
OutputOption = Annotated[
    Path | None, option("Also write the linked events to this file.", *OUTPUT_PATH)
]
OwnModelOption = Annotated[Text, option("A hub model or a folder. [default: the events']")]
_NOT_SETTINGS = ("run", "input_path", "output_path", "shuffle_control", "warehouse_path")


def fit_jlens(
    output_path: Annotated[Path, option("The folder for jlens.npz and config.json.", *OUTPUT_PATH)],
    model: ModelOption = None,
    revision: RevisionOption = None,
    calibration_file: Annotated[
        Text, option("A text per line, or a JSONL, JSON, CSV or Parquet file.")
    ] = None,
    calibration_dataset: Annotated[
        Text, option("A dataset of texts. [default: codelion/optillmbench]")
    ] = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    text_key: Annotated[Text, option("The column of texts. [default: guessed]")] = None,
    num_sequences: Annotated[Whole, option("Texts to draw. [default: 25]")] = None,
    seq_len: Annotated[Whole, option("Tokens to keep of each. [default: 128]")] = None,
    basis_chunk: Annotated[Whole, option("Rows per backward pass. [default: 16]")] = None,
    workspace_layers: LayersOption = None,
    workspace_layer_fraction: LayerFractionOption = None,
    max_layers: Annotated[Whole, option("The most blocks that auto takes. [default: 4]")] = None,
    seed: Annotated[Whole, option("Decides which texts are drawn. [default: 42]")] = None,
    executor: ExecutorOption = None,
    workers: WorkersOption = None,
    device: DeviceOption = None,
    trust_remote_code: TrustOption = False,
    log_level: LogLevelOption = None,
) -> None:
    """Fit a Jacobian lens to a model, in float32. Repeating the command resumes it.

    \b
    Example:
      pts fit-jlens --calibration-file texts.txt --output-path lens
    """
    given = given_options(locals(), "output_path")

    from pts.cli.progress import ProgressDisplay
    from pts.runners.settings import Execution, FitSettings

    execution = Execution.taken_from(given)
    settings = FitSettings.checked(**given | {"workspace_layers": parse_layers(workspace_layers)})

    if output_path.is_file():
        raise PtsError(f"{output_path} is a file, but a lens is a folder; name another")

    from pts.runners.lens.fitting import fit_lens

    with ProgressDisplay() as progress:
        fit_lens(settings, output_path, progress, execution)
    print(printable(f"{output_path} holds the lens. Read with it by --readout-method jlens."))


def enrich(
    run: Annotated[
        Text, option("The run to enrich. [default: the last with tokens or sentences]")
    ] = None,
    input_path: InputOption = None,
    output_path: OutputOption = None,
    model: OwnModelOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    allow_model_mismatch: MismatchOption = False,
    readout_method: ReadoutMethodOption = None,
    jlens_path: JlensPathOption = None,
    workspace_layers: LayersOption = None,
    workspace_layer_fraction: LayerFractionOption = None,
    window_before: WindowOption = None,
    readout_top_k: ReadoutTopKOption = None,
    min_readout_score: MinReadoutOption = None,
    keep_per_position: KeepOption = None,
    link_threshold: LinkThresholdOption = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
    with_latent: Annotated[bool, option("", "--with-latent", hidden=True)] = False,
) -> None:
    """Append what a lens reads before each pivotal token and thought anchor, and link them.

    No stored row changes. Each lens, with its settings, is a run of its own.

    \b
    Examples:
      pts enrich --run latest --readout-method jlens --jlens-path lens --shuffle-control
      pts enrich --input-path pivotal_tokens.jsonl --output-path enriched.jsonl
    """
    given = given_options(locals(), *_NOT_SETTINGS, "with_latent")

    from pts.cli.latent_report import print_enrichment, print_links
    from pts.cli.progress import ProgressDisplay
    from pts.collection.event_storage import EventStorage
    from pts.runners.settings import LensSettings, ModelChoice
    from pts.schema.events import EMITTED
    from pts.store.runs import last_run_with

    choice = ModelChoice.taken_from(given)
    settings = LensSettings.checked(**given | {"workspace_layers": parse_layers(workspace_layers)})
    warehouse, sources = _sources([run] if run else [], input_path, [output_path], warehouse_path)
    if len(sources) > 1:
        raise PtsError(f"{input_path} holds several files; give one at a time")
    if not sources:
        last = last_run_with(warehouse, EMITTED, "tokens or sentences")
        _, sources = _sources([last], None, [], warehouse.path)
    (source,) = sources
    events = EventStorage(warehouse.path).filter(run_id=source)

    from pts.runners.lens import enrichment

    with ProgressDisplay() as progress:
        run_id = enrichment.enrich(
            events, warehouse, choice, settings, source_run_id=source, observer=progress
        )
    print_enrichment(warehouse, run_id)
    print_links(warehouse, run_id, with_tests=shuffle_control)
    if output_path:
        _write_events(output_path, warehouse, [source, run_id], run_id)


def link(
    run: Annotated[
        list[str] | None, option("A run, with its enrichments; repeatable. [default: all]")
    ] = None,
    input_path: InputOption = None,
    output_path: OutputOption = None,
    edges_output_path: Annotated[Path | None, option("Also write the links to this file.")] = None,
    window_before: WindowOption = None,
    link_threshold: LinkThresholdOption = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Append scored latent → token → sentence links, with no model.

    \b
    Examples:
      pts link --link-threshold 0.6 --shuffle-control
      pts link --input-path enriched.jsonl --output-path linked.jsonl
    """
    given = given_options(locals(), *_NOT_SETTINGS, "edges_output_path")

    from pts.cli.latent_report import print_links
    from pts.cli.progress import ProgressDisplay
    from pts.runners.links.linking import link_runs, with_relatives
    from pts.runners.settings import LinkSettings

    settings, outputs = LinkSettings.checked(**given), [output_path, edges_output_path]
    warehouse, sources = _sources(run or [], input_path, outputs, warehouse_path)
    run_ids = (sources if input_path else with_relatives(warehouse, sources)) or None
    run_id = link_runs(warehouse, run_ids, settings, ProgressDisplay())
    print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
    print_links(warehouse, run_id, with_tests=shuffle_control)
    if output_path:
        _write_events(output_path, warehouse, run_ids or [None], run_id)
    if edges_output_path:
        _write_edges(edges_output_path, warehouse, run_id)


def intervene(
    event_ids: Annotated[
        list[str] | None, typer.Argument(help="Latent events. [default: a run's strongest]")
    ] = None,
    run: Annotated[Text, option("That run. [default: the last with latent events]")] = None,
    max_events: Annotated[Whole, option("How many of its events. [default: 3]")] = None,
    mode: Annotated[Text, option("remove or add. [default: remove]")] = None,
    strength: Annotated[
        Real, option("Times the projection to remove, or the state's norm to add. [default: 1]")
    ] = None,
    random_directions: Annotated[
        Whole, option("Random edits to set an effect against. [default: 19]")
    ] = None,
    num_samples: Annotated[Whole, option("Rollouts for each condition. [default: 50]")] = None,
    seed: Annotated[Whole, option("Decides samples and directions. [default: 42]")] = None,
    model: OwnModelOption = None,
    jlens_path: Annotated[Text, option("Where the lens is. [default: as in the run]")] = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    allow_model_mismatch: MismatchOption = False,
    batch_size: BatchSizeOption = None,
    dataset: Annotated[Text, option("Gold answers for imported events.")] = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    query_key: QueryKeyOption = None,
    answer_key: AnswerKeyOption = None,
    prompt_template: PromptTemplateOption = None,
    oracle: OracleOption = None,
    temperature: TemperatureOption = None,
    top_k: TopKOption = None,
    top_p: TopPOption = None,
    min_p: MinPOption = None,
    max_new_tokens: MaxNewTokensOption = None,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Remove or add a metatoken's direction in the model, and measure P(success).

    It is compared with the untouched model, and with random edits of the same norm. An event in a
    trace of `pts run` keeps that run's sampler and grader; those flags are for imported events.

    \b
    Examples:
      pts intervene --max-events 5
      pts intervene latent_evt_9f90eb76b03b --mode add --strength 0.5 --dataset questions.jsonl
    """
    given = given_options(locals(), "event_ids", "run", "warehouse_path")

    from pts.cli.latent_report import print_interventions
    from pts.cli.progress import ProgressDisplay
    from pts.collection.event_storage import EventStorage
    from pts.runners.settings import InterventionSettings, ModelChoice, RunSettings
    from pts.store.warehouse import Warehouse

    if event_ids and (run or max_events):
        raise PtsError("event ids say what to test, so --run and --max-events do not apply")
    choice, rollouts = ModelChoice.taken_from(given), RunSettings.for_resampling(given, "seed")
    settings, warehouse = InterventionSettings.checked(**given), Warehouse.open(warehouse_path)
    storage, latents = EventStorage(warehouse.path), []
    for event_id in dict.fromkeys(event_ids or _strongest(warehouse, run, settings.max_events)):
        if (event := storage.get(event_id)) is None:
            raise PtsError(f"there is no event {brief(event_id)}; see `latent_metatokens` for ids")
        latents.append(event)

    from pts.runners.lens import intervention

    with ProgressDisplay() as progress:
        run_id = intervention.intervene(
            latents, storage.get, warehouse, choice, settings, rollouts, progress
        )
    print_interventions(warehouse, run_id)


def _sources(
    names: Sequence[str], input_path: str | None, outputs: Sequence[Path | None], path: Path | None
) -> tuple["Warehouse", list[str]]:
    """Return the runs that were named, or those of the input. A derived run means its source."""
    from pts.cli.progress import import_progress
    from pts.ingest.importer import ImportOptions, import_sources
    from pts.store.runs import run_with_effects
    from pts.store.warehouse import Warehouse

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


def _strongest(warehouse: "Warehouse", name: str | None, count: int) -> list[str]:
    from pts import sql
    from pts.schema.events import EVENT_LATENT
    from pts.store.catalog import fetch, open_views
    from pts.store.runs import find_run, last_run_with

    run_id = (
        find_run(warehouse, name)["run_id"]
        if name
        else last_run_with(warehouse, [EVENT_LATENT], "latent events; `pts enrich` adds some")
    )
    query = sql.query("strongest_latents")
    with open_views(
        warehouse, ["latent_metatokens", "pivotal_tokens", "thought_anchors"]
    ) as connection:
        rows = fetch(connection, query, run_id, count)
    if not rows:
        raise PtsError(f"run {run_id[:12]} has no latent events; `pts enrich` adds some")
    return [row["event_id"] for row in rows]


def _write_events(
    path: Path, warehouse: "Warehouse", run_ids: Sequence[str | None], link_run_id: str
) -> None:
    from pts.collection.event_storage import linked_by
    from pts.collection.selection import each_once
    from pts.exports.files import write_records
    from pts.exports.shapes import EVENT_COLUMNS

    events = each_once([linked_by(warehouse, link_run_id, run_id) for run_id in run_ids])
    count = write_records(path, (event.to_dict() for event in events), EVENT_COLUMNS)
    note(f"{path} holds {count_of(count, 'event')}.")


def _write_edges(path: Path, warehouse: "Warehouse", run_id: str) -> None:
    from pts.exports.files import write_records
    from pts.exports.shapes import EDGE_COLUMNS
    from pts.store.runs import run_rows

    columns = "source_event_id, target_event_id, link_type, strength as score, evidence"
    rows = run_rows(warehouse, run_id, "links", columns)
    edges = (row | {"evidence": json.loads(row["evidence"])} for row in rows)
    note(f"{path} holds {count_of(write_records(path, edges, EDGE_COLUMNS), 'link')}.")
