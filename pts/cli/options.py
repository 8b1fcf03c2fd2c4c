"""Options that several commands share."""

import logging
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.cli.formats import ReportFormat
from pts.cli.terminal import LOG

_TAKE_SEVERAL_VALUES = ("--workspace-layers", "--layer-nums", "--steps", "--layers", "--fractions")


def option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **settings)


def _set_log_level(level: str | None) -> str | None:
    number = logging.getLevelNamesMapping().get((level or "INFO").upper())
    if number is None:
        raise typer.BadParameter("choose DEBUG, INFO, WARNING, ERROR or CRITICAL")
    LOG.setLevel(number)
    return level


OUTPUT_PATH = ("--output-path", "--output")
"""codelion/pts's name, and that of our own commands."""

Text = str | None
Whole = int | None
Command = Callable[..., None]

_LogLevel = Annotated[
    Text,
    option(
        "DEBUG shows tracebacks; WARNING hides progress. [default: INFO]", callback=_set_log_level
    ),
]
RunArgument = Annotated[str, typer.Argument(help="A run's name, a prefix of its id, or latest.")]
WarehouseOption = Annotated[
    Path | None,
    option("The warehouse folder. [default: $PTS_WAREHOUSE or ./warehouse]", "--warehouse"),
]
ShuffleOption = Annotated[
    bool, option("Print the permutation test of the latent categories.", "--shuffle-control")
]
ReportFormatOption = Annotated[
    ReportFormat, typer.Option("--format", help="How to print it.", case_sensitive=False)
]


def with_parameters(command: Command, added: Sequence[Parameter], call: Command) -> Command:
    """Return `call`, which typer is to take for `command` with these parameters too."""
    own = [p for p in signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    parameters = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in (*own, *added)]
    call = wraps(command)(call)
    vars(call)["__signature__"] = signature(command).replace(parameters=parameters)
    call.__annotations__ = {p.name: p.annotation for p in parameters}
    return call


def with_log_level(command: Command) -> Command:
    flag = Parameter("log_level", Parameter.KEYWORD_ONLY, default=None, annotation=_LogLevel)
    return with_parameters(command, [flag], lambda log_level, **values: command(**values))


def join_repeated_values(arguments: Sequence[str]) -> list[str]:
    """Turn `--workspace-layers 12 16` into `--workspace-layers 12,16`, which typer can parse."""
    joined: list[str] = []
    for argument in arguments:
        if (
            len(joined) > 1
            and joined[-2] in _TAKE_SEVERAL_VALUES
            and argument.replace(".", "", 1).isdigit()
        ):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined
