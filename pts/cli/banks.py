"""`pts calibrate`, `pts sample` and `pts benchmark`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from pts.cli.flags import with_flags
from pts.cli.formats import Format, ReportFormat, print_rows
from pts.cli.options import ReportFormatOption, Text, WarehouseOption, Whole, option
from pts.cli.progress import ProgressDisplay, shown
from pts.cli.terminal import note, say
from pts.errors import PtsError
from pts.runners.job_settings import BankSettings
from pts.runners.settings import (
    Behaviour,
    Checking,
    DataSettings,
    Device,
    GoldTemplate,
    RunSettings,
    TraceSource,
    with_starter_budget,
)
from pts.store.warehouse import Warehouse
from pts.text import count_of, json_text, printable, shorten

if TYPE_CHECKING:
    from pts.runners.grading.calibration import Calibration

_SHOWN_FINDINGS = 20


@with_flags(DataSettings, GoldTemplate, Checking, TraceSource, Behaviour, Device)
def calibrate(
    wrong_key: Annotated[Text, option("A column of answers that are known to be wrong.")] = None,
    max_examples: Annotated[Whole, option("Check only the first N rows. [default: all]")] = None,
    label_key: Annotated[Text, option("With --traces: the column of your own verdicts.")] = None,
    form: ReportFormatOption = ReportFormat.TABLE,
    warehouse_path: WarehouseOption = None,
    **given: Any,
) -> None:
    """Check, with no model, that the grader and gates pass each gold answer and fail wrong ones.

    With --traces, measure instead how far a grader, pattern or judge agrees with your labels.

    \b
    Examples:
      pts calibrate --dataset questions.jsonl
      pts calibrate --dataset questions.jsonl --oracle mine.py:grade --gate mine.py:is_short
      pts calibrate --traces labelled.jsonl --label-key refused --pattern "I can't"
    """
    if label_key or given.keys() & {*TraceSource.model_fields, *Behaviour.model_fields}:
        if not (label_key and "traces" in given):
            raise PtsError("agreement with labels takes both --traces and --label-key")
        if "judge" in given and "judge_model" not in given:
            raise PtsError("name the judge with --judge-model")
        settings = RunSettings.checked(**given, max_examples=max_examples or sys.maxsize)
        _print_agreement(settings, label_key, Warehouse(warehouse_path), form)
    else:
        _calibrate_on_golds(given, wrong_key, max_examples, form)


def _print_agreement(
    settings: RunSettings, label_key: str, warehouse: Warehouse, form: ReportFormat
) -> None:
    from pts.runners.grading.agreement import agreement

    report = agreement(settings, label_key, warehouse, ProgressDisplay()).report()
    if form is ReportFormat.JSON:
        print(json_text(report, indent=2))
        return
    kappa = "undefined" if report["kappa"] is None else f"{report['kappa']:.2f}"
    said = (
        "It agrees with {agreed:,} of {traces:,} labels: {agreement:.0%} [{agreement_low:.0%}, "
        "{agreement_high:.0%}]. It gives {false_yes:,} false yes and {false_no:,} false no."
    )
    print(said.format_map(report), f"Cohen's kappa is {kappa}.")
    if any(left := (report["unlabelled"], len(report["failures"]))):
        print("Not counted: {:,} with no label, and {:,} with no verdict.".format(*left))
    for row in [*report["failures"], *report["disagreements"]][:_SHOWN_FINDINGS]:
        said = row.get("problem") or shorten(row["response"], 70)
        print(printable(f"  line {row['line']}, labelled {str(row['label']).lower()}: {said}"))


def _calibrate_on_golds(
    given: dict[str, Any], wrong_key: str | None, max_examples: int | None, form: ReportFormat
) -> None:
    from pts.runners.grading import calibration
    from pts.runners.grading.choose import choose_graders, describe_data
    from pts.runners.grading.gates import Checks
    from pts.runners.question_sets import read_dataset

    settings = BankSettings.taken_from(given | {"max_examples": max_examples})
    checks = Checks(settings.gate, settings.diagnostic)
    questions = read_dataset(settings, whole=max_examples is None)
    grading = choose_graders(settings.oracle, questions, required=True)
    note(describe_data(questions, grading))
    result = calibration.calibrate(
        questions, grading, checks, template=settings.gold_template, wrong_key=wrong_key
    )
    if form is ReportFormat.JSON:
        print(json_text({"grader": grading.name} | result.report(), indent=2))
    else:
        _print_calibration(result)
    result.refuse_failure("")
    if not result.gold_answers:
        raise PtsError("there are no gold answers to calibrate on; name them with --answer-key")


def _print_calibration(result: "Calibration") -> None:
    summary = result.summary()
    print(
        f"{result.status}: {result.gold_accepted:,} of {result.gold_answers:,} gold answers are "
        f"accepted, and {result.wrong_rejected:,} of {result.wrong_answers:,} wrong ones rejected."
    )
    if result.rows_without_gold:
        print(f"Not checked: {count_of(result.rows_without_gold, 'row')} with no answer to grade.")
    gates = [(name, *counts.values()) for name, counts in summary["gates"].items()]
    for names, rows in (
        (("gate", "passed", "of"), gates),
        (("diagnostic", "mean"), list(summary["diagnostics"].items())),
    ):
        if rows:
            print()
            print_rows(names, rows, Format.TABLE)
    for title, findings in (("Failures", result.failures), ("Warnings", result.warnings)):
        if findings:
            print(f"\n{title}:")
        for finding in findings[:_SHOWN_FINDINGS]:
            print(printable(f"  {finding}"))
        if len(findings) > _SHOWN_FINDINGS:
            print(f"  and {len(findings) - _SHOWN_FINDINGS:,} more, which --format json lists")


def _bank_settings(given: dict[str, Any]) -> BankSettings:
    if given.get("grid", "fixed") != "fixed" and given.keys() & {"max_examples", "sample_size"}:
        raise PtsError("--max-examples and --sample-size choose the rows of a fixed --grid only")
    if given.get("grid") != "stratified" and "rows_per_condition" in given:
        raise PtsError("--rows-per-condition needs --grid stratified")
    return BankSettings.checked(**with_starter_budget(given, note, ("system_prompt",)))


@with_flags(BankSettings)
def sample(warehouse_path: WarehouseOption = None, **given: Any) -> None:
    """Store seeded answers to a grid of questions, and report acceptance and diversity.

    A fixed grid has the rows that `pts run` would take, a stratified one a few of each condition,
    and an exhaustive one all. Repeating a command resumes it.

    \b
    Examples:
      pts sample --num-samples 8
      pts sample --dataset questions.jsonl --grid stratified --by topic --by level
    """
    from pts.runners.jobs.sample import Bank

    settings, warehouse = _bank_settings(given), Warehouse(warehouse_path)
    run_id = shown(Bank(settings, warehouse, ProgressDisplay()))
    _print_bank(warehouse, run_id, by_condition=bool(settings.by))


@with_flags(BankSettings)
def benchmark(warehouse_path: WarehouseOption = None, **given: Any) -> None:
    """Sample a bank, and print JSON of its quality, throughput, latency and peak memory.

    Each figure comes with its scope. Repeating the command samples and times it again.

    \b
    Example:
      pts benchmark --model snapshots/step-400 --dataset held_out.jsonl > report.json
    """
    from pts.runners.jobs import benchmark as benchmarks

    with ProgressDisplay() as progress:
        report = benchmarks.benchmark(_bank_settings(given), Warehouse(warehouse_path), progress)
    print(json_text(report, indent=2))


def _print_bank(warehouse: "Warehouse", run_id: str, *, by_condition: bool) -> None:
    from pts.store.catalog import open_views
    from pts.store.duck import fetch

    quality = "samples, accepted, graded, correct, unique_samples, diversity"
    views = {
        **({"bank_conditions": f"condition, {quality}"} if by_condition else {}),
        "bank_summary": f"questions, {quality}, skipped_questions",
        "bank_checks": "role, name, samples, passed, mean",
    }
    print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
    with open_views(warehouse, list(views), [run_id]) as connection:
        for view, columns in views.items():
            query = f"select {columns} from {view} where run_id = ? order by all"
            if rows := fetch(connection, query, run_id):
                skipped = rows[0].pop("skipped_questions", 0)
                print(f"\n{view}:")
                print_rows(list(rows[0]), (list(row.values()) for row in rows), Format.TABLE)
                if skipped:
                    say(f"{count_of(skipped, 'question')} skipped; the `questions` view says why.")
