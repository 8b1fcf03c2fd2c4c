"""Options that several commands share."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.formats import ReportFormat
from pts.cli.terminal import LOG
from pts.errors import PtsError, brief

_TAKE_SEVERAL_VALUES = ("--workspace-layers", "--layer-nums", "--steps")


def option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **settings)


def _set_log_level(level: str | None) -> str | None:
    number = logging.getLevelNamesMapping().get((level or "INFO").upper())
    if number is None:
        raise typer.BadParameter("choose DEBUG, INFO, WARNING, ERROR or CRITICAL")
    LOG.setLevel(number)
    return level


def given_options(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    """Return the options that the user gave, less `others`. The library has the defaults."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and value is not False and name not in ("log_level", *others)
    }


OUTPUT_PATH = ("--output-path", "--output")
"""codelion/pts's name, and that of our own commands."""

Text = str | None
Whole = int | None
Real = float | None

LogLevelOption = Annotated[
    Text,
    option(
        "DEBUG shows tracebacks; WARNING hides progress. [default: INFO]", callback=_set_log_level
    ),
]
RunArgument = Annotated[str, typer.Argument(help="A run's id, a prefix of it, or latest.")]
ModelOption = Annotated[Text, option("A hub model or a folder. [default: SmolLM2-135M-Instruct]")]
BaseModelOption = Annotated[Text, option("The model that a standalone weights file is for.")]
RevisionOption = Annotated[Text, option("The hub model's branch, tag or commit.")]
BatchSizeOption = Annotated[Whole, option("Rollouts per batch. [default: from free memory]")]
DatasetOption = Annotated[
    Text,
    option("A hub dataset, or a JSONL, JSON, CSV or Parquet file. [default: starter questions]"),
]
SampleSizeOption = Annotated[Whole, option("Draw this many questions at random.")]
GoldTemplateOption = Annotated[
    Text, option("How a right response reads, as in 'Result: {answer}'. [default: usual forms]")
]
SkipCalibrationOption = Annotated[
    bool, option("Go on without checking the grader on gold answers.", "--skip-calibration")
]
SystemPromptOption = Annotated[Text, option("A system message. [default: the template's]")]
PromptFormatOption = Annotated[Text, option("chat or raw. [default: chat, given a template]")]
MaxNewTokensOption = Annotated[Whole, option("Counted from the prompt's end. [default: 512]")]
SeedOption = Annotated[Whole, option("Decides every sample. [default: 42]")]
TemperatureOption = Annotated[Real, option("0 is greedy. [default: 0.6]")]
TopKOption = Annotated[Whole, option("0 keeps every token. [default: 20]")]
TopPOption = Annotated[Real, option("Nucleus mass. [default: 0.95]")]
MinPOption = Annotated[Real, option("Least share of the top probability. [default: 0]")]
QueryKeyOption = Annotated[Text, option("The column of questions. [default: guessed]")]
AnswerKeyOption = Annotated[Text, option("The column of answers. [default: guessed]")]
PromptTemplateOption = Annotated[
    Text, option("The question from its columns, as in '{passage}\\n{question}'. [default: joined]")
]
OracleOption = Annotated[
    Text, option("The grader: math, exact, short, choice or module:function. [default: auto]")
]
MismatchOption = Annotated[
    bool, option("Use --model although the events name another.", "--allow-model-mismatch")
]
WarehouseOption = Annotated[
    Path | None,
    option("The warehouse folder. [default: $PTS_WAREHOUSE or ./warehouse]", "--warehouse"),
]
DeviceOption = Annotated[
    str | None, option("cpu, cuda, cuda:N or mps. [default: the first present of cuda, mps, cpu]")
]
DtypeOption = Annotated[
    str | None, option("fp32, bf16 or fp16. [default: auto, half precision on CUDA only]")
]
TrustOption = Annotated[
    bool, option("Let the model run its own Python code.", "--trust-remote-code")
]
ReadoutMethodOption = Annotated[
    Text, option("logit_lens, jlens or jlens_cosine. [default: logit_lens]")
]
JlensPathOption = Annotated[Text, option("A lens folder, a .pt file or an hf:// path.")]
LayersOption = Annotated[Text, option("Blocks to read, as in 12 16. [default: auto]")]
LayerFractionOption = Annotated[
    tuple[float, float] | None, option("The depths that auto spans. [default: 0.38 0.92]")
]
ReadoutTopKOption = Annotated[Whole, option("Lens tokens to consider. [default: 25]")]
MinReadoutOption = Annotated[
    Real, option("The least readout to keep. [default: 0.01]", "--min-readout-score", "--min-score")
]
KeepOption = Annotated[Whole, option("Lens tokens to keep. [default: 3]")]
WindowOption = Annotated[Whole, option("Tokens before an event to read and link. [default: 8]")]
LinkThresholdOption = Annotated[Real, option("The least strength of a link. [default: 0.5]")]
ShuffleOption = Annotated[
    bool, option("Print the permutation test of the latent categories.", "--shuffle-control")
]
ReportFormatOption = Annotated[
    ReportFormat, typer.Option("--format", help="How to print it.", case_sensitive=False)
]
ExecutorOption = Annotated[Text, option("local, or ray: at RAY_ADDRESS or here. [default: local]")]
WorkersOption = Annotated[Whole, option("Ray actors, which each load the model once.")]
ConfigOption = Annotated[str | None, option("A hub dataset's configuration.")]
SplitOption = Annotated[str | None, option("A hub dataset's split. [default: train]")]


def join_repeated_values(arguments: Sequence[str]) -> list[str]:
    """Turn `--workspace-layers 12 16` into `--workspace-layers 12,16`, which typer can parse."""
    joined: list[str] = []
    for argument in arguments:
        if len(joined) > 1 and joined[-2] in _TAKE_SEVERAL_VALUES and argument.isdigit():
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined


def parse_layers(text: str | None) -> tuple[int, ...] | None:
    return None if text is None or text == "auto" else parse_numbers(text)


def parse_numbers(text: str) -> tuple[int, ...]:
    """Read whole numbers and ranges, as in `1-6,8,10`."""
    parts = [
        re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in text.replace(",", " ").split()
    ]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else () for part in parts]
    if not ranges or not all(ranges):
        raise PtsError(f"{brief(text)} is not a list of whole numbers or ranges, as in 1-6,8,10")
    return tuple(dict.fromkeys(number for numbers in ranges for number in numbers))
