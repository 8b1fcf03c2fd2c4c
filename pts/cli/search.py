"""`pts run` and `pts regrade`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pts.cli.options import (
    OUTPUT_PATH,
    AnswerKeyOption,
    BaseModelOption,
    BatchSizeOption,
    ConfigOption,
    DatasetOption,
    DeviceOption,
    DtypeOption,
    ExecutorOption,
    GoldTemplateOption,
    JlensPathOption,
    KeepOption,
    LayerFractionOption,
    LayersOption,
    LinkThresholdOption,
    LogLevelOption,
    MaxNewTokensOption,
    MinPOption,
    MinReadoutOption,
    ModelOption,
    OracleOption,
    PromptFormatOption,
    PromptTemplateOption,
    QueryKeyOption,
    ReadoutMethodOption,
    ReadoutTopKOption,
    Real,
    RevisionOption,
    SampleSizeOption,
    SeedOption,
    ShuffleOption,
    SkipCalibrationOption,
    SplitOption,
    SystemPromptOption,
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
from pts.cli.terminal import LOG, note
from pts.errors import PtsError
from pts.text import count_of

if TYPE_CHECKING:
    from pts.collection.event_storage import EventStorage


def run(
    granularity: Annotated[Text, option("token, sentence, latent or all. [default: token]")] = None,
    model: ModelOption = None,
    base_model: BaseModelOption = None,
    revision: RevisionOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    batch_size: BatchSizeOption = None,
    backend: Annotated[Text, option("local, or openai for a server. [default: local]")] = None,
    base_url: Annotated[Text, option("The server, as in http://localhost:8000/v1.")] = None,
    served_model: Annotated[Text, option("Its name for the model. [default: its only one]")] = None,
    request_timeout: Annotated[Real, option("Seconds for one rollout. [default: 600]")] = None,
    max_retries: Annotated[Whole, option("Of a failed or short reply. [default: 6]")] = None,
    executor: ExecutorOption = None,
    workers: WorkersOption = None,
    dataset: DatasetOption = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    query_key: QueryKeyOption = None,
    answer_key: AnswerKeyOption = None,
    prompt_template: PromptTemplateOption = None,
    sample_size: SampleSizeOption = None,
    max_examples: Annotated[Whole, option("Search at most this many. [default: 100]")] = None,
    oracle: OracleOption = None,
    gold_template: GoldTemplateOption = None,
    skip_calibration: SkipCalibrationOption = False,
    task_type: Annotated[Text, option("A label to store on events. [default: generic]")] = None,
    system_prompt: SystemPromptOption = None,
    prompt_format: PromptFormatOption = None,
    temperature: TemperatureOption = None,
    top_k: TopKOption = None,
    top_p: TopPOption = None,
    min_p: MinPOption = None,
    max_new_tokens: MaxNewTokensOption = None,
    max_generations: Annotated[Whole, option("Traces per question. [default: 10]")] = None,
    seed: SeedOption = None,
    search: Annotated[Text, option("adaptive or bisect. [default: adaptive]")] = None,
    num_samples: Annotated[Whole, option("Rollouts a side, per estimate. [default: 50]")] = None,
    max_rollouts: Annotated[
        Whole, option("A trace's budget. [default: 1500 + 10 x --num-samples, for each scale]")
    ] = None,
    prob_threshold: Annotated[
        Real, option("The least |prob_delta| to keep. [default: 0.2]")
    ] = None,
    min_prob: Annotated[Real, option("Skip questions solved less often. [default: 0.2]")] = None,
    max_prob: Annotated[Real, option("Skip questions solved more often. [default: 0.8]")] = None,
    intervention: Annotated[
        Text, option("remove_sentence or replace_sentence. [default: remove_sentence]")
    ] = None,
    measure_sentences: Annotated[
        Text, option("Which get importance measures: anchors or all. [default: anchors]")
    ] = None,
    skip_embeddings: Annotated[
        bool, option("Leave out the sentence measures that compare meanings.", "--skip-embeddings")
    ] = False,
    readout_method: ReadoutMethodOption = None,
    jlens_path: JlensPathOption = None,
    workspace_layers: LayersOption = None,
    workspace_layer_fraction: LayerFractionOption = None,
    probe_stride: Annotated[Whole, option("Read every Nth generated token. [default: 4]")] = None,
    readout_top_k: ReadoutTopKOption = None,
    min_readout_score: MinReadoutOption = None,
    keep_per_position: KeepOption = None,
    window_before: WindowOption = None,
    link_threshold: LinkThresholdOption = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    output_path: Annotated[
        Path | None, option("Also merge the events into this JSONL file.", *OUTPUT_PATH)
    ] = None,
    log_level: LogLevelOption = None,
    debug: Annotated[bool, option("", "--debug", hidden=True)] = False,
    generate_thought_anchors: Annotated[
        bool, option("", "--generate-thought-anchors", hidden=True)
    ] = False,
    enable_verification: Annotated[bool, option("", "--enable-verification", hidden=True)] = False,
) -> None:
    """Search a model's answers for the tokens, sentences and hidden states that decided them.

    Repeating a command resumes it, and repeating a finished one adds nothing. Without --dataset,
    the starter questions come with a smaller budget than the defaults below.

    \b
    Examples:
      pts run --granularity all
      pts run --model Qwen/Qwen3-0.6B --dataset openai/gsm8k --config main --max-examples 20
    """
    given = given_options(locals(), "warehouse_path", "output_path", "shuffle_control")
    given = _without_legacy_flags(given)
    given["workspace_layers"] = parse_layers(workspace_layers)

    from pts.runners.settings import Execution, RunSettings
    from pts.store.warehouse import Warehouse

    execution = Execution.taken_from(given)
    settings = RunSettings.checked(**with_starter_budget(given))
    if shuffle_control and settings.granularity != "all":
        raise PtsError("--shuffle-control tests links, which need --granularity all")
    warehouse = Warehouse(warehouse_path)
    earlier = None if output_path is None else _events_to_merge_into(output_path)

    from pts.cli.latent_report import print_links
    from pts.cli.progress import ProgressDisplay
    from pts.cli.run_report import print_run_report
    from pts.runners.search.run import run_search

    with ProgressDisplay() as progress:
        run_id = run_search(settings, warehouse, progress, execution)
    print_run_report(warehouse, run_id, settings.scales)
    if settings.granularity == "all":
        print_links(warehouse, run_id, with_tests=shuffle_control)
    if earlier is not None:
        earlier.add_events(type(earlier)(warehouse.path).filter(run_id=run_id))
        earlier.save()
        note(f"{output_path} now holds {count_of(len(earlier), 'event')}.")


def regrade(
    run: Annotated[
        Text, typer.Argument(help="A run's id or prefix. [default: the last search]")
    ] = None,
    oracle: Annotated[
        Text,
        option(
            "The grader: auto, math, exact, short, choice or module:function. [default: its own]"
        ),
    ] = None,
    model: Annotated[Text, option("Where its tokenizer is. [default: the run's model]")] = None,
    trust_remote_code: TrustOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Apply another grader to a search's stored rollouts, as a new run, with no sampling.

    Findings that still show are kept, with their sizes under the new grader.

    \b
    Example:
      pts regrade latest --oracle my_graders.py:strict
    """
    from pts.cli.progress import ProgressDisplay
    from pts.cli.run_report import print_regrade_summary, print_run_report
    from pts.runners.settings import ModelChoice, RunSettings
    from pts.store.runs import find_run, last_run_with
    from pts.store.warehouse import Warehouse

    warehouse = Warehouse.open(warehouse_path)
    choice = ModelChoice.checked(model=model, trust_remote_code=trust_remote_code)
    source = find_run(warehouse, run or last_run_with(warehouse, ["rollouts"], "rollouts"))

    oracle = oracle or source["settings"].get("oracle", "auto")

    from pts.runners.search import regrade as regrading

    with ProgressDisplay() as progress:
        run_id = regrading.regrade(warehouse, source["run_id"], oracle, choice, progress)
    print_run_report(warehouse, run_id, RunSettings.of_run(source).effect_scales)
    print_regrade_summary(warehouse, run_id)


def with_starter_budget(given: dict[str, Any], only: Sequence[str] = ()) -> dict[str, Any]:
    """Say which model and questions stand in for unnamed ones, and add the questions' budget."""
    from pts.runners.settings import DEFAULT_MODEL, STARTER_BUDGET

    if "model" not in given:
        note(f"No --model given: using {DEFAULT_MODEL}.")
    if "dataset" in given:
        return given
    budget = {name: STARTER_BUDGET[name] for name in only or STARTER_BUDGET if name not in given}
    flags = "".join(f" --{name.replace('_', '-')} {value!r}" for name, value in budget.items())
    note(f"No --dataset given: using the bundled starter questions{flags and ', with' + flags}.")
    return budget | given


def _without_legacy_flags(given: dict[str, Any]) -> dict[str, Any]:
    if "enable_verification" in given:
        raise PtsError(
            "--enable-verification is not supported: "
            "pts has no arithmetic or attention verifier, only rollouts"
        )
    if given.pop("debug", False):
        LOG.setLevel(logging.DEBUG)
    if given.pop("generate_thought_anchors", False):
        given["granularity"] = "sentence"
    return given


def _events_to_merge_into(path: Path) -> "EventStorage":
    """Read the output file before the search, so that a bad one costs no sampling."""
    from pts.collection.event_storage import EventStorage

    if path.is_dir() or not path.suffix:
        raise PtsError(f"--output-path takes a .jsonl file, not {path}; see also --warehouse")
    return EventStorage(path, autoload=path.exists())
