"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from pts.errors import PtsError, brief

_TAKE_SEVERAL_VALUES = ("--workspace-layers", "--layer-nums")


def option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, show_default=False, **settings)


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
    if text is None or text == "auto":
        return None
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() for part in parts):
        raise PtsError(f"layers are whole numbers from 0, as in 12 16 20, and not {brief(text)}")
    return tuple(int(part) for part in parts)
