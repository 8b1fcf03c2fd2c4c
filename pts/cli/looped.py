"""`pts loop`: does one more loop repair an answer, or damage it?"""

from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.flags import with_flags
from pts.cli.loop_report import print_loop_report
from pts.cli.options import (
    Text,
    WarehouseOption,
    Whole,
    option,
)
from pts.cli.progress import ProgressDisplay, shown
from pts.cli.terminal import note
from pts.errors import PtsError, first_line
from pts.runners.fields import flag_of
from pts.runners.looped.settings import (
    QUESTION_FLAGS,
    BaselineSettings,
    ControllerKind,
    SweepSettings,
    TaskSource,
)
from pts.runners.settings import DataSettings
from pts.store.warehouse import Warehouse
from pts.text import printable

_TASKS = ("A JSONL, JSON or Parquet file of tasks.", "--tasks", "--data")
LimitOption = Annotated[
    Whole, option("Use only the first N tasks.", "--max-examples", "--limit", min=1)
]
TrainingSeedOption = Annotated[
    int, typer.Option(help="Decides the training.", min=0, max=2**63 - 1)
]

_DEMO_TASK_SEED = 17
_DEMO_EARLY_STEP = 200


def demo(
    output: Annotated[Path, typer.Option(help="The folder for the model.")] = Path("tiny-looped"),
    seed: TrainingSeedOption = 10,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Train the tiny looped model, sweep it, and print its heatmap, repairs, damages and survival.

    \b
    Example:
      pts loop demo
    """
    from pts.runners.jobs.sweep import Sweep
    from pts.runners.looped.training import checkpoint_folder, train_tiny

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
        settings = SweepSettings(model=str(model), device="cpu", loops=loops)
        run_id = shown(Sweep(settings, warehouse, ProgressDisplay(), source))
        print(f"\n== {title} ==")
        print_loop_report(warehouse, run_id)


def train(
    output: Annotated[Path, option("The folder for the model.")],
    seed: TrainingSeedOption = 10,
    steps: Annotated[int, typer.Option(help="Updates of the weights.", min=1, max=10**6)] = 500,
    stop_head: Annotated[
        bool, option("Also train a head that says when to stop.", "--stop-head")
    ] = False,
    executor: Annotated[
        ControllerKind | None,
        option("Train a LoopFormer executor-v2 instead, with this controller.", "--executor"),
    ] = None,
) -> None:
    """Train the tiny looped model on pointer tasks of depths 1 to 4, in seconds.

    \b
    Examples:
      pts loop train --output tiny --stop-head
      pts loop train --output executor --executor gru
    """
    if executor and stop_head:
        raise PtsError("an executor's controller is its stop head, so drop --stop-head")
    with ProgressDisplay() as progress:
        recipe: dict[str, Any] = {"seed": seed, "steps": steps, "observer": progress}
        if executor:
            from pts.runners.looped.tiny_executor import train_executor

            best = train_executor(output, controller=executor, **recipe)
        else:
            from pts.runners.looped.training import train_tiny

            best = train_tiny(output, stop_head=stop_head, **recipe)
    print(
        printable(f"{output}: step {best['step']}, validation loss {best['validation_loss']:.4f}")
    )


@with_flags(SweepSettings, DataSettings, only={*SweepSettings.model_fields, *QUESTION_FLAGS})
def sweep(
    tasks: Annotated[Text, option(*_TASKS)] = None,
    against: Annotated[
        Text, option("With --dataset: an ordinary model to set beside it. [default: its base]")
    ] = None,
    terminal: Annotated[bool, option("Make pointer tasks absorbing first.", "--terminal")] = False,
    limit: LimitOption = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Store a model's answer to each task after every loop.

    With --dataset the tasks are multiple-choice questions, which the base model answers too.

    \b
    Examples:
      pts loop sweep --model tiny --tasks tasks/test.jsonl --terminal --loops 32
      pts loop sweep --model distilbert/distilgpt2 --loop-layers 2 4 --tasks tasks/test.jsonl
      pts loop sweep --model distilbert/distilgpt2 --loop-layers 2 4 --dataset quiz.csv --loops 4
    """
    reading = {name: given.pop(name) for name in QUESTION_FLAGS & given.keys()}
    settings, warehouse = SweepSettings.checked(**given), Warehouse(warehouse_path)
    if (tasks is None) == ("dataset" not in reading):
        raise PtsError("give either --tasks, or multiple-choice questions as --dataset")
    if tasks is not None:
        for name in (*reading, *["against"] * bool(against)):
            raise PtsError(f"{flag_of(name)} is for --dataset, and not for --tasks")
        source = TaskSource(name=tasks, terminal=terminal, limit=limit)
    elif terminal or settings.loops is None:
        raise PtsError(f"--dataset {'takes no --terminal' if terminal else 'needs --loops'}")
    else:
        questions = DataSettings.checked(**reading).model_dump(include=set(QUESTION_FLAGS))
        source = TaskSource(name=questions.pop("dataset"), limit=limit, questions=questions)

    from pts.runners.jobs.sweep import Sweep

    base_run_id = None if tasks else _sweep_base(settings, against, source, warehouse)
    job = Sweep(settings, warehouse, ProgressDisplay(), source, base_run_id)
    print_loop_report(warehouse, shown(job))


def _sweep_base(
    settings: SweepSettings, against: str | None, source: TaskSource, warehouse: Warehouse
) -> str | None:
    from pts.runners.jobs.sweep import Sweep
    from pts.runners.looped.loading import base_of

    base = (against, None) if against else base_of(settings)
    if base is None:
        note(f"{settings.model} has no base model to set beside it; --against names one.")
        return None
    return shown(Sweep(settings.for_one_pass(*base), warehouse, ProgressDisplay(), source))


@with_flags(BaselineSettings)
def baseline(
    tasks: Annotated[str, option(*_TASKS)],
    limit: LimitOption = None,
    prompt: Annotated[
        Path | None, option("A template with {rules}, {start} and {steps}, or {prompt}.")
    ] = None,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Score an ordinary model by greedy generation, with a three-shot prompt for pointer tasks.

    The reply must be exactly an allowed answer. Any other counts as wrong.

    \b
    Example:
      pts loop baseline --tasks tasks/test.jsonl --max-examples 100
    """
    from pts.runners.jobs.baseline import Baseline

    settings, warehouse = BaselineSettings.checked(**given), Warehouse(warehouse_path)
    try:
        template = prompt.read_text(encoding="utf-8-sig") if prompt else None
    except (OSError, UnicodeDecodeError) as error:
        raise PtsError(f"cannot read the prompt {prompt}: {first_line(error)}") from error
    if "model" not in given:
        note(f"No --model given: using {settings.model}.")
    job = Baseline(
        settings, warehouse, ProgressDisplay(), TaskSource(name=tasks, limit=limit), template
    )
    print_loop_report(warehouse, shown(job))
