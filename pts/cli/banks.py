"""`pts calibrate`, `pts sample` and `pts benchmark`."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any

from pts.cli.formats import Format, ReportFormat, print_rows
from pts.cli.options import (
    AnswerKeyOption,
    BaseModelOption,
    BatchSizeOption,
    ConfigOption,
    DatasetOption,
    DeviceOption,
    DtypeOption,
    GoldTemplateOption,
    LogLevelOption,
    MaxNewTokensOption,
    MinPOption,
    ModelOption,
    OracleOption,
    PromptFormatOption,
    PromptTemplateOption,
    QueryKeyOption,
    ReportFormatOption,
    RevisionOption,
    SampleSizeOption,
    SeedOption,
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
    given_options,
    option,
)
from pts.cli.search import with_starter_budget
from pts.cli.terminal import note, say
from pts.errors import PtsError
from pts.text import count_of, json_text, printable

if TYPE_CHECKING:
    from pts.runners.grading.calibration import Calibration
    from pts.runners.settings import BankSettings, RunSettings
    from pts.store.warehouse import Warehouse

GateOption = Annotated[
    list[str] | None, option("A hard gate of your own, as module:function; repeatable.")
]
DiagnosticOption = Annotated[
    list[str] | None, option("A number to report, as module:function; repeatable.")
]

_SHOWN_FINDINGS = 20
_SAMPLES = 4


def calibrate(
    dataset: DatasetOption = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    query_key: QueryKeyOption = None,
    answer_key: AnswerKeyOption = None,
    prompt_template: PromptTemplateOption = None,
    wrong_key: Annotated[Text, option("A column of answers that are known to be wrong.")] = None,
    max_examples: Annotated[Whole, option("Check only the first N rows. [default: all]")] = None,
    oracle: OracleOption = None,
    gold_template: GoldTemplateOption = None,
    gate: GateOption = None,
    diagnostic: DiagnosticOption = None,
    form: ReportFormatOption = ReportFormat.TABLE,
    log_level: LogLevelOption = None,
) -> None:
    """Check, with no model, that the grader and gates pass each gold answer and fail wrong ones.

    \b
    Examples:
      pts calibrate --dataset questions.jsonl
      pts calibrate --dataset questions.jsonl --oracle mine.py:grade --gate mine.py:is_short
    """
    given = given_options(locals(), "wrong_key", "gate", "diagnostic", "form")

    from pts.runners.grading import calibration
    from pts.runners.grading.choose import choose_graders, describe_data
    from pts.runners.grading.gates import Checks
    from pts.runners.question_sets import read_dataset
    from pts.runners.settings import RunSettings

    settings, checks = RunSettings.checked(**given), Checks(gate or (), diagnostic or ())
    questions = read_dataset(settings, whole=max_examples is None)
    grading = choose_graders(settings.oracle, questions, required=True)
    note(describe_data(questions, grading))
    result = calibration.calibrate(
        questions, grading, checks, template=gold_template, wrong_key=wrong_key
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


def _bank_options(
    model: ModelOption = None,
    base_model: BaseModelOption = None,
    revision: RevisionOption = None,
    device: DeviceOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    batch_size: BatchSizeOption = None,
    dataset: DatasetOption = None,
    config: ConfigOption = None,
    split: SplitOption = None,
    query_key: QueryKeyOption = None,
    answer_key: AnswerKeyOption = None,
    prompt_template: PromptTemplateOption = None,
    grid: Annotated[Text, option("fixed, stratified or exhaustive. [default: fixed]")] = None,
    by: Annotated[
        list[str] | None, option("A column whose values are the conditions; repeatable.")
    ] = None,
    rows_per_condition: Annotated[Whole, option("For a stratified grid. [default: 4]")] = None,
    max_examples: Annotated[Whole, option("Rows of a fixed grid. [default: 100]")] = None,
    sample_size: SampleSizeOption = None,
    num_samples: Annotated[Whole, option(f"Samples of each row. [default: {_SAMPLES}]")] = None,
    oracle: OracleOption = None,
    gate: GateOption = None,
    diagnostic: DiagnosticOption = None,
    gold_template: GoldTemplateOption = None,
    skip_calibration: SkipCalibrationOption = False,
    system_prompt: SystemPromptOption = None,
    prompt_format: PromptFormatOption = None,
    temperature: TemperatureOption = None,
    top_k: TopKOption = None,
    top_p: TopPOption = None,
    min_p: MinPOption = None,
    max_new_tokens: MaxNewTokensOption = None,
    seed: SeedOption = None,
    warehouse_path: WarehouseOption = None,
    log_level: LogLevelOption = None,
) -> tuple["RunSettings", "BankSettings", "Warehouse"]:
    given = given_options(locals(), "warehouse_path")

    from pts.runners.settings import BankSettings, RunSettings
    from pts.store.warehouse import Warehouse

    given["by"] = [name.strip() for names in by or () for name in names.split(",")]
    options = BankSettings.taken_from(given)
    if options.grid != "fixed" and (max_examples or sample_size):
        raise PtsError("--max-examples and --sample-size choose the rows of a fixed --grid only")
    if options.grid != "stratified" and rows_per_condition:
        raise PtsError("--rows-per-condition needs --grid stratified")
    given = with_starter_budget(given, only=("system_prompt", "max_new_tokens"))
    settings = RunSettings.checked(**{"num_samples": _SAMPLES} | given)
    return settings, options, Warehouse(warehouse_path)


def _with_bank_options(
    command: Callable[["RunSettings", "BankSettings", "Warehouse"], None],
) -> Callable[..., None]:
    """Give a command the flags of `_bank_options`, and call it with what they come to."""

    @wraps(command)
    def parsed(**arguments: Any) -> None:
        command(*_bank_options(**arguments))

    flags = signature(_bank_options).replace(return_annotation=None)
    parsed.__signature__ = flags  # type: ignore[attr-defined]
    parsed.__annotations__ = {name: flag.annotation for name, flag in flags.parameters.items()}
    return parsed


@_with_bank_options
def sample(settings: "RunSettings", options: "BankSettings", warehouse: "Warehouse") -> None:
    """Store seeded answers to a grid of questions, and report acceptance and diversity.

    A fixed grid has the rows that `pts run` would take, a stratified one a few of each condition,
    and an exhaustive one all. Repeating a command resumes it.

    \b
    Examples:
      pts sample --num-samples 8
      pts sample --dataset questions.jsonl --grid stratified --by topic --by level
    """
    from pts.cli.progress import ProgressDisplay
    from pts.runners.banks.bank import Bank

    with ProgressDisplay() as progress:
        run_id = Bank(settings, options, progress).fill(warehouse)
    _print_bank(warehouse, run_id, by_condition=bool(options.by))


@_with_bank_options
def benchmark(settings: "RunSettings", options: "BankSettings", warehouse: "Warehouse") -> None:
    """Sample a bank, and print JSON of its quality, throughput, latency and peak memory.

    Each figure comes with its scope. Repeating the command samples and times it again.

    \b
    Example:
      pts benchmark --model snapshots/step-400 --dataset held_out.jsonl > report.json
    """
    from pts.cli.progress import ProgressDisplay
    from pts.runners.banks import benchmark as benchmarks

    with ProgressDisplay() as progress:
        report = benchmarks.benchmark(settings, options, warehouse, progress)
    print(json_text(report, indent=2))


def _print_bank(warehouse: "Warehouse", run_id: str, *, by_condition: bool) -> None:
    from pts.store.catalog import fetch, open_views

    quality = "samples, accepted, graded, correct, unique_samples, diversity"
    views = {
        **({"bank_conditions": f"condition, {quality}"} if by_condition else {}),
        "bank_summary": f"questions, {quality}, skipped_questions",
        "bank_checks": "role, name, samples, passed, mean",
    }
    print(printable(f"Run {run_id[:12]} is complete, in {warehouse.path}"))
    with open_views(warehouse, list(views)) as connection:
        for view, columns in views.items():
            query = f"select {columns} from {view} where run_id = ? order by all"
            if rows := fetch(connection, query, run_id):
                skipped = rows[0].pop("skipped_questions", 0)
                print(f"\n{view}:")
                print_rows(list(rows[0]), (list(row.values()) for row in rows), Format.TABLE)
                if skipped:
                    say(f"{count_of(skipped, 'question')} skipped; the `questions` view says why.")
