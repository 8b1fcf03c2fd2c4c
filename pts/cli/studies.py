"""`pts study` and `pts compare`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli import study_report
from pts.cli.flags import with_flags
from pts.cli.formats import ReportFormat
from pts.cli.options import (
    ReportFormatOption,
    Text,
    WarehouseOption,
    Whole,
    option,
)
from pts.cli.progress import ProgressDisplay
from pts.cli.terminal import say
from pts.errors import PtsError
from pts.runners.fields import parse_numbers
from pts.runners.settings import Device, HubSplit
from pts.store.warehouse import Warehouse
from pts.text import count_of, json_text, printable

_RUNS = "Runs, separated by commas: each an id, a prefix or latest, with :CONDITION if need be."

PlanArgument = Annotated[str, typer.Argument(help="A plan file, or a shipped plan's name.")]
StudyArgument = Annotated[Path, typer.Argument(help="The folder of a frozen study.")]
OutputOption = Annotated[Path, option("The study's folder.")]
DataOption = Annotated[
    Path | None, option("Where the plan's data paths start. [default: beside a plan file, or here]")
]


def compare(
    first: Annotated[str, typer.Argument(help=_RUNS)],
    second: Annotated[str, typer.Argument(help="The runs to set against them.")],
    split: Annotated[Text, option("Compare only this split. [default: each]")] = None,
    draws: Annotated[Whole, option("Of the bootstrap. [default: 2000]", min=100, max=10**6)] = None,
    seed: Annotated[Whole, option("Of the bootstrap. [default: 5279]", min=0)] = None,
    allow_mixed: Annotated[
        bool, option("Compare runs whose graders differ.", "--allow-mixed")
    ] = False,
    form: ReportFormatOption = ReportFormat.TABLE,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Give the second runs' scores minus the first's, on the same examples, with 95% intervals.

    Seeds are averaged, and whole worlds, rule tables or questions are resampled. It also names the
    settings that differ, and the questions that got better or worse.

    \b
    Examples:
      pts compare 3f2a 9c41
      pts compare 3f2a,77b0,e5d1 9c41,0a6e,b218 --split dev_shift
    """
    given: dict[str, Any] = {
        k: v for k, v in {"split": split, "draws": draws, "seed": seed}.items() if v is not None
    }

    from pts.runners.run_changes import differing_settings
    from pts.runners.run_graders import describe_graders, graders_of, refuse_mixed_graders
    from pts.runners.studies import comparison
    from pts.store.runs import find_run

    warehouse = Warehouse.open(warehouse_path)
    groups = [comparison.members(warehouse, names) for names in (first, second)]
    found = comparison.compare(warehouse, *groups, **given)
    runs = {m.run_id: find_run(warehouse, m.run_id) for group in groups for m in group}
    graders = {name: set(graders_of(warehouse, run).values()) for name, run in runs.items()}
    if not allow_mixed:
        refuse_mixed_graders(
            graders, remedy="grade them alike (`pts regrade` does so for a search)"
        )
    named = [
        {
            "run_id": name,
            "model_id": run["model_id"],
            "grader": describe_graders(graders[name]) if graders[name] else None,
        }
        for name, run in runs.items()
    ]
    settings = differing_settings(*([runs[m.run_id] for m in group] for group in groups))
    changed = comparison.changed_between(warehouse, groups[0], groups[1], split)
    rows: list[dict[str, Any]] = [
        d.to_dict() | {"runs": named, "settings": settings} for d in found
    ]
    for row in rows:
        own = changed.get(row["split"], []) if row["metric"] == "accuracy" else None
        row["better"] = own and [example for example in own if example["difference"] > 0]
        row["worse"] = own and [example for example in own if example["difference"] < 0]
    if form is ReportFormat.JSON:
        print(json_text(rows, indent=2))
    else:
        study_report.print_comparison(rows)
        study_report.print_compared_runs(named, settings)
    for warning in comparison.few_clusters(found):
        say(f"Warning: {warning}.")


@with_flags(HubSplit)
def audit(
    file: Annotated[str, typer.Argument(help="A RuleTaker file, or a hub dataset.")],
    depths: Annotated[Text, option("Audit only these depths, as in 3-5.")] = None,
    train: Annotated[Text, option("Worlds to fit on. [default: the file's other worlds]")] = None,
    train_depths: Annotated[Text, option("Fit only on these depths, as in 0-2.")] = None,
    form: ReportFormatOption = ReportFormat.TABLE,
    **given: Any,
) -> None:
    """Find how far one word of a question, such as "not", predicts its label. It needs no model.

    \b
    Example:
      pts study audit depth-5/dev.jsonl --depths 3-5 --train depth-2/train.jsonl
    """
    from pts.ingest.ruletaker import World, at_depths, read_worlds
    from pts.runners.studies import audit as audits

    hub = HubSplit.checked(**given)

    def read(source: str, wanted: str | None, split: str) -> list[World]:
        numbers = None if wanted is None else parse_numbers(wanted)
        return at_depths(read_worlds(source, config=hub.config, split=split), numbers, source)

    if train_depths and not train:
        raise PtsError("--train-depths are those of a --train file; give that too")
    worlds = read(file, depths, hub.split)
    found = audits.audit(worlds, read(train, train_depths, "train") if train else None)
    if missing := found["questions_without_depth"]:
        say(f"{count_of(missing, 'question')} of {file} have no depth; all depths are pooled.")
    if shared := found["training_worlds_left_out"]:
        say(f"Left out of the fit, for being audited too: {count_of(shared, 'world')}.")
    if form is ReportFormat.JSON:
        print(json_text(found, indent=2))
    else:
        study_report.print_audit(found)


def generate(
    output: Annotated[Path, option("A new JSONL file, in RuleTaker's format.")],
    worlds: Annotated[int, typer.Option(help="How many.", min=1, max=10**6)] = 200,
    depths: Annotated[str, typer.Option(help="Each world has four questions of each.")] = "0-5",
    seed: Annotated[int, typer.Option(help="Decides every world.")] = 42,
) -> None:
    """Write small rule worlds with exact labels and depths, and no shortcut.

    \b
    Example:
      pts study generate --output worlds.jsonl
    """
    from pts.exports.files import write_tasks
    from pts.ingest import rule_worlds

    made = islice(rule_worlds.generate(seed, parse_numbers(depths)), worlds)
    count = write_tasks(output, (world.to_record() for world in made))
    print(printable(f"{output}: {count_of(count, 'world')}"))


def plan(
    name: Annotated[Text, typer.Argument(help="Without one, the plans are listed.")] = None,
) -> None:
    """Print a shipped plan, to read or to edit.

    \b
    Example:
      pts study plan rule-memory-small > plan.yaml
    """
    from pts.runners.studies.plan import SHIPPED

    if name is not None and name not in SHIPPED:
        raise PtsError(f"{name} is not one of the plans {', '.join(SHIPPED)}")
    print(SHIPPED[name].read_text(encoding="utf-8").rstrip() if name else "\n".join(SHIPPED))


def freeze(
    plan: PlanArgument,
    output: OutputOption,
    data: DataOption = None,
) -> None:
    """Choose the data, and record the hashes of plan, data and code in a new folder.

    \b
    Example:
      pts study freeze plan.yaml --output study
    """
    from pts.runners.studies.plan import find_plan, read_plan

    file = find_plan(plan)
    read_plan(file)  # a mistake shows before torch is imported

    from pts.runners.studies import freezing

    study = freezing.freeze(file, output, data, ProgressDisplay())
    say(f"Study {study.frozen.study_id[:12]} is frozen, in {output}")


@with_flags(Device, only=("device",))
def prepare(study: StudyArgument, **given: Any) -> None:
    """Encode a frozen study's texts, once for all its fits.

    \b
    Example:
      pts study prepare study
    """
    from pts.runners.studies.folder import Study

    opened = Study.open(study)

    from pts.runners.studies.stages import Stages

    with ProgressDisplay() as progress:
        Stages(opened, progress).prepare(given.get("device"))


@with_flags(Device, only=("device",))
def train(
    study: StudyArgument,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Fit each condition with each seed, and store its answers. Finished fits are kept.

    \b
    Example:
      pts study train study
    """
    from pts.runners.studies.folder import Study

    opened, warehouse = Study.open(study), Warehouse(warehouse_path)

    from pts.runners.studies.stages import Stages

    with ProgressDisplay() as progress:
        Stages(opened, progress).train(given.get("device"), warehouse)


def report(
    study: StudyArgument,
    compare: Annotated[
        list[str] | None, option("Two more conditions to compare, as FIRST,SECOND; repeatable.")
    ] = None,
    form: ReportFormatOption = ReportFormat.TABLE,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Judge the strongest candidate against the strongest control, by the frozen rule.

    What the plan did not name is marked as post hoc.

    \b
    Example:
      pts study report study --compare mean_context,recurrent_6
    """
    from pts.runners.studies import report as reports
    from pts.runners.studies.folder import Study

    halves = [pair.partition(",") for pair in compare or ()]
    if not all(comma for _, comma, _ in halves):
        raise PtsError("--compare takes two conditions, as in --compare mean_context,recurrent_6")
    added = [(first.strip(), second.strip()) for first, _, second in halves]
    found = reports.report(Study.open(study), Warehouse(warehouse_path), added)
    if form is ReportFormat.JSON:
        print(json_text(found, indent=2))
    else:
        study_report.print_study(found)


@with_flags(Device, only=("device",))
def run(
    plan: PlanArgument,
    output: OutputOption,
    data: DataOption = None,
    form: ReportFormatOption = ReportFormat.TABLE,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Freeze, prepare, train and report. Repeating the command resumes it.

    \b
    Examples:
      pts study run rule-memory-small --output study
      pts study run rule-memory-dev --data ruletaker --output study
    """
    from pts.runners.studies.folder import FROZEN, Study
    from pts.runners.studies.plan import find_plan

    if (output / FROZEN).exists():
        Study.open(output).refuse_other(find_plan(plan), data)
    else:
        freeze(plan, output, data)
    prepare(study=output, **given)
    train(study=output, warehouse_path=warehouse_path, **given)
    report(output, None, form, warehouse_path)
