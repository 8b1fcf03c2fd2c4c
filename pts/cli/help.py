"""Help that is grouped by task, with what a newcomer needs first."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args, get_origin

from typer.core import TyperCommand, TyperGroup
from typer.models import ArgumentInfo, OptionInfo

FIRST = "Start here"
_OTHERS = "Other options"
_FEW = 14
"""Up to so many options are one list."""
_BY_TYPE = {int: "N", float: "X", Path: "PATH"}
_BY_LAST_WORD = {
    **{word: word.upper() for word in ("model", "url", "run", "name", "tag", "path")},
    **dict.fromkeys(("dataset", "traces", "tasks"), "SOURCE"),
    "key": "COLUMN",
    "layers": "N...",
    "pattern": "REGEX",
}


def name_values(command: Callable[..., None]) -> None:
    """Give each option a word for its value, where typer would show a Python type."""
    for name, parameter in signature(command).parameters.items():
        kind, *notes = get_args(parameter.annotation) or [None]
        for note in notes:
            if isinstance(note, OptionInfo) and note.metavar is None:
                note.metavar = _word_for(kind, name)
            elif isinstance(note, ArgumentInfo) and note.metavar is None:
                note.metavar = name.upper()


def _word_for(kind: Any, name: str) -> str | None:
    if get_origin(kind) is tuple:
        return " ".join(_word_for(part, name) or "" for part in get_args(kind))
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if get_args(kind):
        return _word_for(get_args(kind)[0], name)
    if kind is str:
        return _BY_LAST_WORD.get(name.rpartition("_")[2], "TEXT")
    return (
        "|".join(member.value for member in kind) if issubclass(kind, Enum) else _BY_TYPE.get(kind)
    )


class Command(TyperCommand):
    """Options go under the heading that `rich_help_panel` gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Where the run is an argument, --run is taken too, as other commands have it."""
        if any(p.param_type_name == "argument" and p.name in ("run", "runs") for p in self.params):
            args = [word.removeprefix("--run=") for word in args if word != "--run"]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown = [(p, row) for p in self.get_params(ctx) if (row := p.get_help_record(ctx))]
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, Arguments=[], **{FIRST: []})
        for parameter, row in shown:
            heading = FIRST if parameter.required else getattr(parameter, "rich_help_panel", None)
            heading = (heading or _OTHERS) if len(shown) > _FEW else "Options"
            if parameter.param_type_name == "option":
                sections[heading].append(row)
            else:
                sections["Arguments"].append((str(parameter.metavar), row[1]))
        sections[_OTHERS] = sections.pop(_OTHERS, [])
        _write(formatter, sections)


class Group(TyperGroup):
    tasks: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The commands under each heading. By default they are one list."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {
            name: " ".join((command.help or "").partition("\n\n")[0].split())
            for name, command in self.commands.items()
        }
        width = max(map(len, summaries))
        _write(
            formatter,
            {
                heading: [(name.ljust(width), summaries[name]) for name in names]
                for heading, names in (self.tasks or {"Commands": list(summaries)}).items()
            },
        )


def _write(formatter: Any, sections: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl(rows)
