"""`pts loop`: does one more loop repair an answer, or damage it?"""

from pathlib import Path
from typing import Annotated

import typer

from pts.cli.options import (
    DeviceOption,
    ExecutorOption,
    LogLevelOption,
    ModelOption,
    PromptFormatOption,
    Real,
    RevisionOption,
    Text,
    TrustOption,
    WarehouseOption,
    Whole,
    WorkersOption,
    given_options,
    option,
)
from pts.cli.terminal import note
from pts.errors import PtsError, first_line
from pts.text import printable

TasksOption = Annotated[str, option("A JSONL, JSON or Parquet file of tasks.", "--tasks", "--data")]
LimitOption = Annotated[
    Whole, option("Use only the first N tasks.", "--max-examples", "--limit", min=1)
]
PrecisionOption = Annotated[Text, option("fp32, bf16 or fp16. [default: fp32]")]
TrainingSeedOption = Annotated[
    int, typer.Option(help="Decides the training.", min=0, max=2**63 - 1)
]

_DEMO_TASK_SEED = 17
_DEMO_EARLY_STEP = 200


def demo(
    output: Annotated[Path, typer.Option(help="The folder for the model.")] = Path("tiny-looped"),
    seed: TrainingSeedOption = 10,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Train the tiny looped model, sweep it, and print its heatmap, repairs, damages and survival.

    \b
    Example:
      pts loop demo
    """
    from pts.cli.loop_report import print_loop_report
    from pts.cli.progress import ProgressDisplay
    from pts.runners.looped import sweep as sweeps
    from pts.runners.looped.settings import LoopModelChoice, SweepSettings, TaskSource
    from pts.runners.looped.training import checkpoint_folder, train_tiny
    from pts.store.warehouse import Warehouse

    warehouse = Warehouse(warehouse_path)
    with ProgressDisplay() as progress:
        train_tiny(output, seed=seed, steps=500, stop_head=False, observer=progress)
    early = checkpoint_folder(output, _DEMO_EARLY_STEP)
    deep, terminal = ("depth_test", 1200, (1, 2, 3, 4, 8, 16)), ("test", 1000, (*range(1, 9),))
    for title, model, split, loops in (
        ("The trained model, past its trained depths", output, deep, 16),
        ("The trained model, on terminal tasks", output, terminal, 32),
        (f"Its step {_DEMO_EARLY_STEP}, on the same tasks", early, terminal, 32),
    ):
        source = TaskSource(
            name=f"pointer seed {_DEMO_TASK_SEED} {split[0]}",
            terminal=split is terminal,
            generated=(_DEMO_TASK_SEED, *split),
        )
        choice = LoopModelChoice(model=str(model), device="cpu")
        with ProgressDisplay() as progress:
            run_id = sweeps.sweep(source, choice, SweepSettings(loops=loops), warehouse, progress)
        print(f"\n== {title} ==")
        print_loop_report(warehouse, run_id)


def train(
    output: Annotated[Path, option("The folder for the best checkpoint, and one every 50 steps.")],
    seed: TrainingSeedOption = 10,
    steps: Annotated[int, typer.Option(help="Updates of 64 tasks.", min=1, max=10**6)] = 500,
    stop_head: Annotated[
        bool, option("Also train a head that says when to stop.", "--stop-head")
    ] = False,
    log_level: LogLevelOption = None,
) -> None:
    """Train the tiny looped model on pointer tasks of depths 1 to 4, in seconds.

    \b
    Example:
      pts loop train --output tiny --stop-head
    """
    from pts.cli.progress import ProgressDisplay
    from pts.runners.looped.training import train_tiny

    with ProgressDisplay() as progress:
        best = train_tiny(output, seed=seed, steps=steps, stop_head=stop_head, observer=progress)
    print(
        printable(f"{output}: step {best['step']}, validation loss {best['validation_loss']:.4f}")
    )


def sweep(
    model: Annotated[str, option("A checkpoint folder, a hub model, or your own module:function.")],
    tasks: TasksOption,
    loops: Annotated[
        Whole, option("Loops per example. [default: the deepest task's depth]")
    ] = None,
    terminal: Annotated[bool, option("Make pointer tasks absorbing first.", "--terminal")] = False,
    limit: LimitOption = None,
    condition: Annotated[Text, option("A label to store on each readout.")] = None,
    loop_layers: Annotated[
        tuple[int, int] | None, option("Loop an ordinary model's blocks from START up to END.")
    ] = None,
    mode: Annotated[Text, option("With --loop-layers: full_sequence or fixed_prompt.")] = None,
    stop_policy: Annotated[
        Text, option("Really stop: requested_depth, stability, margin, entropy or stop_head.")
    ] = None,
    stop_threshold: Annotated[Real, option("For margin, entropy and stop_head.")] = None,
    stop_k: Annotated[Whole, option("For stability: answers that must agree. [default: 2]")] = None,
    seed: Annotated[Whole, option("For a model with a random first state. [default: 42]")] = None,
    batch_size: Annotated[Whole, option("Tasks per batch. [default: by model]")] = None,
    executor: ExecutorOption = None,
    workers: WorkersOption = None,
    revision: RevisionOption = None,
    device: DeviceOption = None,
    dtype: PrecisionOption = None,
    trust_remote_code: TrustOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Store a model's answer to each task after every loop.

    \b
    Examples:
      pts loop sweep --model tiny --tasks tasks/test.jsonl --terminal --loops 32
      pts loop sweep --model distilbert/distilgpt2 --loop-layers 2 4 --tasks tasks/test.jsonl
    """
    given = given_options(locals(), "tasks", "terminal", "limit", "warehouse_path")

    from pts.cli.loop_report import print_loop_report
    from pts.cli.progress import ProgressDisplay
    from pts.runners.looped.settings import LoopModelChoice, SweepSettings, TaskSource
    from pts.runners.settings import Execution
    from pts.store.warehouse import Warehouse

    choice, execution = LoopModelChoice.taken_from(given), Execution.taken_from(given)
    settings, warehouse = SweepSettings.checked(**given), Warehouse(warehouse_path)
    source = TaskSource(name=tasks, terminal=terminal, limit=limit)

    from pts.runners.looped import sweep as sweeps

    with ProgressDisplay() as progress:
        run_id = sweeps.sweep(source, choice, settings, warehouse, progress, execution)
    print_loop_report(warehouse, run_id)


def baseline(
    tasks: TasksOption,
    model: ModelOption = None,
    limit: LimitOption = None,
    prompt: Annotated[
        Path | None, option("A template with {rules}, {start} and {steps}, or {prompt}.")
    ] = None,
    prompt_format: PromptFormatOption = None,
    max_new_tokens: Annotated[int, typer.Option(help="The reply's budget.")] = 8,
    revision: RevisionOption = None,
    device: DeviceOption = None,
    dtype: PrecisionOption = None,
    trust_remote_code: TrustOption = False,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> None:
    """Score an ordinary model by greedy generation, with a three-shot prompt for pointer tasks.

    The reply must be exactly an allowed answer. Any other counts as wrong.

    \b
    Example:
      pts loop baseline --tasks tasks/test.jsonl --max-examples 100
    """
    given = given_options(locals(), "tasks", "limit", "prompt", "warehouse_path")

    from pts.cli.loop_report import print_loop_report
    from pts.cli.progress import ProgressDisplay
    from pts.runners.looped.settings import TaskSource
    from pts.runners.settings import RunSettings
    from pts.store.warehouse import Warehouse

    settings = RunSettings.checked(**{"dtype": "fp32", "temperature": 0} | given)
    source, warehouse = TaskSource(name=tasks, limit=limit), Warehouse(warehouse_path)
    try:
        template = prompt.read_text(encoding="utf-8-sig") if prompt else None
    except (OSError, UnicodeDecodeError) as error:
        raise PtsError(f"cannot read the prompt {prompt}: {first_line(error)}") from error
    if model is None:
        note(f"No --model given: using {settings.model}.")

    from pts.runners.looped import baseline as baselines

    with ProgressDisplay() as progress:
        run_id = baselines.baseline(source, settings, template, warehouse, progress)
    print_loop_report(warehouse, run_id)
