"""`pts run` and `pts regrade`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.flags import with_flags
from pts.cli.help import FIRST
from pts.cli.latent_report import print_links
from pts.cli.options import OUTPUT_PATH, ShuffleOption, Text, WarehouseOption, option
from pts.cli.progress import ProgressDisplay, shown
from pts.cli.run_report import print_estimate, print_regrade_summary, print_run_report
from pts.cli.terminal import LOG, note
from pts.errors import PtsError
from pts.runners.job_settings import RegradeSettings
from pts.runners.settings import RunSettings, with_starter_budget
from pts.store.run_index import Label
from pts.store.runs import list_runs
from pts.store.warehouse import Warehouse


@with_flags(
    RunSettings,
    first=("traces", "dataset", "model", "base_url", "granularity", "max_examples", "dry_run"),
)
def run(
    name: Annotated[
        Text, option("Name the run, for use wherever an id goes.", rich_help_panel=FIRST)
    ] = None,
    tag: Annotated[list[str] | None, option("Tag the run. May be repeated.")] = None,
    shuffle_control: ShuffleOption = False,
    warehouse_path: WarehouseOption = None,
    output_path: Annotated[
        Path | None, option("Also merge the events into this JSONL file.", *OUTPUT_PATH)
    ] = None,
    debug: Annotated[bool, option("", "--debug", hidden=True)] = False,
    generate_thought_anchors: Annotated[
        bool, option("", "--generate-thought-anchors", hidden=True)
    ] = False,
    enable_verification: Annotated[bool, option("", "--enable-verification", hidden=True)] = False,
    **given: Any,
) -> None:
    """Search a model's answers for the tokens, sentences and hidden states that decided them.

    Repeating a command resumes it, and repeating a finished one adds nothing. Without --dataset
    or --traces, the starter questions come with a smaller budget than the defaults below.

    \b
    Examples:
      pts run --granularity all
      pts run --traces failed.jsonl --only wrong --granularity sentence --dry-run
      pts run --dataset prompts.jsonl --pattern '(?i)sorry' --outcome-name apology
      pts run --model Qwen/Qwen3-0.6B --dataset openai/gsm8k --config main --max-examples 20
    """
    if enable_verification:
        raise PtsError(
            "--enable-verification is not supported: "
            "pts has no arithmetic or attention verifier, only rollouts"
        )
    if debug:
        LOG.setLevel(logging.DEBUG)
    given |= {"granularity": "sentence"} if generate_thought_anchors else {}
    settings, warehouse = (
        RunSettings.checked(**with_starter_budget(given, note)),
        Warehouse(warehouse_path),
    )
    if shuffle_control and settings.granularity != "all":
        raise PtsError("--shuffle-control tests links, which need --granularity all")

    from pts.running import search

    with ProgressDisplay() as progress:
        done = search(settings, warehouse, output_path, progress, Label(name, tag or ()))
    if done.estimate:
        print_estimate(warehouse, done.run_id, done.estimate)
        return
    run_id = done.run_id
    print_run_report(warehouse, run_id, settings.scales)
    if settings.granularity == "all":
        print_links(warehouse, run_id, with_tests=shuffle_control)


@with_flags(RegradeSettings)
def regrade(
    run: Annotated[
        Text, typer.Argument(help="A run's name or id. [default: the last search]")
    ] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Apply another grader to a search's stored rollouts, as a new run, with no sampling.

    Findings that still show are kept, with their sizes under the new grader.

    \b
    Example:
      pts regrade latest --oracle my_graders.py:strict
    """
    from pts.runners.jobs.regrade import Regrade

    warehouse = Warehouse.open(warehouse_path)
    searches = [
        row["run_id"] for row in list_runs(warehouse) if row["kind"] in ("search", "regrade")
    ]
    if not run and not searches:
        raise PtsError(f"no run in {warehouse.path} has a search's rollouts")
    job = Regrade(
        RegradeSettings.checked(**given), warehouse, ProgressDisplay(), run or searches[-1]
    )
    run_id = shown(job)
    print_run_report(warehouse, run_id, job.searched.effect_scales)
    print_regrade_summary(warehouse, run_id)
