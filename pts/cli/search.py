"""`pts run`."""

from typing import Annotated, Any

from pts.cli.options import (
    ConfigOption,
    DeviceOption,
    DtypeOption,
    SplitOption,
    TrustOption,
    WarehouseOption,
    option,
    parse_layers,
)
from pts.cli.terminal import say

Text = str | None
Whole = int | None
Real = float | None


def run(
    granularity: Annotated[Text, option("token, sentence, latent or all. [default: token]")] = None,
    model: Annotated[
        Text, option("A hub model or a folder. [default: SmolLM2-135M-Instruct]")
    ] = None,
    revision: Annotated[Text, option("The hub model's branch, tag or commit.")] = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    batch_size: Annotated[Whole, option("Rollouts per batch. [default: from free memory]")] = None,
    dataset: Annotated[
        Text,
        option(
            "A hub dataset, or a JSONL, JSON, CSV or Parquet file. [default: starter questions]"
        ),
    ] = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    query_key: Annotated[Text, option("The column of questions. [default: guessed]")] = None,
    answer_key: Annotated[Text, option("The column of answers. [default: guessed]")] = None,
    sample_size: Annotated[Whole, option("Draw this many questions at random.")] = None,
    max_examples: Annotated[Whole, option("Search at most this many. [default: 100]")] = None,
    oracle: Annotated[
        Text, option("The grader: math, exact, short, choice or module:function. [default: auto]")
    ] = None,
    task_type: Annotated[Text, option("A label to store on events. [default: generic]")] = None,
    system_prompt: Annotated[Text, option("A system message. [default: the template's]")] = None,
    prompt_format: Annotated[Text, option("chat or raw. [default: chat, given a template]")] = None,
    temperature: Annotated[Real, option("0 is greedy. [default: 0.6]")] = None,
    top_k: Annotated[Whole, option("0 keeps every token. [default: 20]")] = None,
    top_p: Annotated[Real, option("Nucleus mass. [default: 0.95]")] = None,
    min_p: Annotated[Real, option("Least share of the top probability. [default: 0]")] = None,
    max_new_tokens: Annotated[
        Whole, option("Counted from the prompt's end. [default: 512]")
    ] = None,
    max_generations: Annotated[Whole, option("Traces per question. [default: 10]")] = None,
    seed: Annotated[Whole, option("Decides every sample. [default: 42]")] = None,
    search: Annotated[Text, option("The token search. [default: bisect]")] = None,
    num_samples: Annotated[Whole, option("Rollouts per estimate. [default: 50]")] = None,
    prob_threshold: Annotated[
        Real, option("The least |prob_delta| to keep. [default: 0.2]")
    ] = None,
    min_prob: Annotated[Real, option("Skip questions solved less often. [default: 0.2]")] = None,
    max_prob: Annotated[Real, option("Skip questions solved more often. [default: 0.8]")] = None,
    intervention: Annotated[
        Text, option("remove_sentence or replace_sentence. [default: remove_sentence]")
    ] = None,
    readout_method: Annotated[Text, option("The lens. [default: logit_lens]")] = None,
    workspace_layers: Annotated[
        Text, option("Blocks to read, as in 12 16. [default: auto]")
    ] = None,
    workspace_layer_fraction: Annotated[
        tuple[float, float] | None, option("The depths that auto spans. [default: 0.38 0.92]")
    ] = None,
    probe_stride: Annotated[Whole, option("Read every Nth generated token. [default: 4]")] = None,
    readout_top_k: Annotated[Whole, option("Lens tokens to consider. [default: 25]")] = None,
    min_readout_score: Annotated[
        Real,
        option(
            "The least lens probability to keep. [default: 0.01]",
            "--min-readout-score",
            "--min-score",
        ),
    ] = None,
    keep_per_position: Annotated[Whole, option("Lens tokens to keep. [default: 3]")] = None,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Search a model's answers for the tokens, sentences and hidden states that decided them.

    Repeating a command resumes it, and repeating a finished one adds nothing. Without --dataset,
    the starter questions come with a smaller budget than the defaults below.

    \b
    Examples:
      pts run --granularity all
      pts run --model Qwen/Qwen3-0.6B --dataset openai/gsm8k --config main --max-examples 20
    """
    given: dict[str, Any] = {name: value for name, value in locals().items() if value is not None}
    given.pop("warehouse_path", None)
    given["workspace_layers"] = parse_layers(workspace_layers)

    from pts.runners.settings import DEFAULT_MODEL, STARTER_BUDGET, RunSettings
    from pts.store.warehouse import Warehouse

    budget = (
        {} if dataset is not None else {k: v for k, v in STARTER_BUDGET.items() if k not in given}
    )
    settings = RunSettings.checked(**budget, **given)
    warehouse = Warehouse(warehouse_path)
    if model is None:
        say(f"No --model given: using {DEFAULT_MODEL}.")
    if dataset is None:
        flags = "".join(f" --{name.replace('_', '-')} {value!r}" for name, value in budget.items())
        say(f"No --dataset given: using the bundled starter questions{flags and ', with' + flags}.")

    from pts.cli.progress import ProgressDisplay
    from pts.cli.run_report import print_run_report
    from pts.runners.search.run import run_search

    with ProgressDisplay() as progress:
        run_id = run_search(settings, warehouse, progress)
    print_run_report(warehouse, run_id, settings.scales)
