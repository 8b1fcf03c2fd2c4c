"""`pts export` and `pts push`: taking results to where people use them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pts.cli.data import keep_rejects, refuse_to_overwrite
from pts.cli.options import (
    OUTPUT_PATH,
    AnswerKeyOption,
    ConfigOption,
    DeviceOption,
    DtypeOption,
    LogLevelOption,
    MinPOption,
    MismatchOption,
    OracleOption,
    PromptTemplateOption,
    QueryKeyOption,
    Real,
    SplitOption,
    TemperatureOption,
    Text,
    TopKOption,
    TopPOption,
    TrustOption,
    WarehouseOption,
    Whole,
    given_options,
    option,
    parse_layers,
)
from pts.cli.terminal import note, say, warn_of_unfinished
from pts.errors import PtsError
from pts.text import count_of, printable

if TYPE_CHECKING:
    from pts.schema.events import CausalReasoningEvent
    from pts.store.warehouse import Warehouse

PrivateOption = Annotated[
    bool, option("Keep the hub repository private. [default: as its owner has set]", "--private")
]


def export(
    format: Annotated[
        str,
        option("causal_events, metatokens, pivotal_tokens, thought_anchors, dpo or steering."),
    ],
    output_path: Annotated[
        Path, option("The file to write: .jsonl, .jsonl.gz or .parquet.", *OUTPUT_PATH)
    ],
    input_path: Annotated[Text, option("Export from this file. [default: the warehouse]")] = None,
    run: Annotated[list[str] | None, option("Export this run; repeatable. [default: all]")] = None,
    allow_mixed: Annotated[
        bool, option("Export several models or graders together.", "--allow-mixed")
    ] = False,
    min_prob_delta: Annotated[Real, option("The least |prob_delta|. [default: 0.1]")] = None,
    min_readout_score: Annotated[
        Real, option("The least readout of a latent event.", "--min-readout-score", "--min-score")
    ] = None,
    max_pairs: Annotated[Whole, option("The most pairs, tokens, anchors or vectors.")] = None,
    seed: Annotated[Whole, option("Decides samples and clusters. [default: 42]")] = None,
    model: Annotated[Text, option("A hub model or a folder. [default: each event's]")] = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    allow_model_mismatch: MismatchOption = False,
    balance: Annotated[bool, option("dpo: as many of each sign.", "--balance")] = False,
    find_rejected_tokens: Annotated[
        bool, option("dpo: fail if a partner cannot be sampled.", "--find-rejected-tokens")
    ] = False,
    num_candidates: Annotated[Whole, option("dpo: partners to try. [default: 10]")] = None,
    num_samples: Annotated[Whole, option("dpo: rollouts per token and step. [default: 50]")] = None,
    batch_size: Annotated[Whole, option("dpo: rollouts per batch. [default: from memory]")] = None,
    dataset: Annotated[Text, option("dpo: gold answers for imported pivots.")] = None,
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
    max_new_tokens: Annotated[Whole, option("dpo: from the prompt's end. [default: 512]")] = None,
    save_tokens: Annotated[
        bool, option("dpo: also write the pivots with their partners.", "--save-tokens")
    ] = False,
    tokens_output_path: Annotated[
        Text, option("dpo: where. [default: OUTPUT.tokens.jsonl]")
    ] = None,
    layer_nums: Annotated[Text, option("steering: the first is read. [default: 19 23 27]")] = None,
    select_layer: Annotated[Whole, option("steering: the block to read instead.")] = None,
    num_clusters: Annotated[Whole, option("steering: k-means clusters. [default: 10]")] = None,
    pca_components: Annotated[Whole, option("steering: before k-means. [default: 50]")] = None,
    hf_push: Annotated[bool, option("Then upload it, as `pts push` does.", "--hf-push")] = False,
    hf_repo_id: Annotated[Text, option("The hub dataset for --hf-push.")] = None,
    private: PrivateOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Write events, preference pairs or steering vectors, from runs or from a file.

    A pivot of `pts run` keeps that run's sampler and grader. The dataset, grader and sampler flags
    are for pairing imported pivots.

    \b
    Examples:
      pts export --run latest --format dpo --output-path pairs.jsonl
      pts export --input-path events.jsonl --format steering --output-path vectors.parquet
    """
    given = given_options(locals(), "output_path", "input_path", "run", "warehouse_path")
    given |= {"layer_nums": parse_layers(layer_nums)} if layer_nums else {}

    from pts.cli.progress import ProgressDisplay, import_progress
    from pts.exports.export import describe_left_out, export_events, kinds_in
    from pts.exports.settings import Export
    from pts.ingest.importer import ImportOptions, scratch_warehouse
    from pts.store.warehouse import Warehouse

    job = Export.from_options(output_path, **given)
    with ExitStack() as stack:
        if input_path and warehouse_path:
            raise PtsError("--input-path names the events, so --warehouse does not apply")
        if input_path is None or (Path(input_path).is_dir() and Warehouse(input_path).exists()):
            job.warehouse = Warehouse.open(input_path or warehouse_path)
        elif run:
            raise PtsError("--input-path names a file, so --run does not apply")
        else:
            refuse_to_overwrite(input_path, output_path)
            refuse_to_overwrite(input_path, Path(job.settings.tokens_output_path or output_path))
            options = ImportOptions(on_batch=import_progress())
            job.warehouse, results = stack.enter_context(scratch_warehouse(input_path, options))
            keep_rejects(job.warehouse, results, output_path)
        job.observer = stack.enter_context(ProgressDisplay())
        count = export_events(_events_of(job.warehouse, run or (), kinds_in(job)), job)
    print(printable(f"{output_path}: {count_of(count, 'record')}"))
    if job.left_out:
        note(f"{describe_left_out(job)}.")
    if job.url:
        print(job.url)


def push(
    input_path: Annotated[Path, option("A file of events, pairs or vectors.")],
    hf_repo_id: Annotated[str, option("The hub dataset, as in user/name.")],
    private: PrivateOption = False,
    no_readme: Annotated[bool, option("Upload no dataset card.", "--no-readme")] = False,
    model: Annotated[Text, option("The model to name on the card. [default: the file's]")] = None,
    example_prompt: Annotated[Text, option("A prompt to show on the card.")] = None,
    log_level: LogLevelOption = None,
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
        private=private,
        with_card=not no_readme,
        model=model,
        example_prompt=example_prompt,
    )
    print(hub.push(input_path, upload, say))


def _events_of(
    warehouse: "Warehouse", names: Sequence[str], kinds: Sequence[str]
) -> Iterator["CausalReasoningEvent"]:
    """A run that only adds to another, and has none of these kinds, stands for that one."""
    from pts.collection.event_storage import EventStorage
    from pts.collection.selection import each_once
    from pts.store.runs import find_run, list_runs, run_with_effects

    holders = {segment.run_id for segment in warehouse.segments() if segment.table in kinds}
    runs = [find_run(warehouse, name) for name in names]
    for place, run in enumerate(runs):
        if run["run_id"] not in holders:
            runs[place] = source = run_with_effects(warehouse, run["run_id"])
            if source["run_id"] != run["run_id"]:
                note(f"Run {run['run_id'][:12]} adds to {source['run_id'][:12]}; exporting that.")
    warn_of_unfinished(runs or list_runs(warehouse))
    storage = EventStorage(warehouse.path)
    yield from each_once([storage.filter(run_id=run["run_id"]) for run in runs] or [storage])
