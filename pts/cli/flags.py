"""Gives a command the flags of its settings, from their declarations."""

from collections.abc import Callable, Collection
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from pts.cli.help import FIRST
from pts.cli.options import Command, option, with_parameters
from pts.runners import settings as s
from pts.runners.fields import Settings, declaration_of, flag_of

_WIDEST_CHOICES = 28
_TASKS: dict[str, Collection[type]] = {
    "The model": (s.ModelSource, s.Trust, s.Device, s.Placement, s.ModelChoice, s.BackendSettings),
    "Servers and clusters": (s.Execution, s.ServerSettings, s.BackendChoice),
    "Questions and traces": (s.HubSplit, s.DataSettings, s.TraceSource, s.QuestionSettings),
    "What counts as success": (s.JudgeAddress, s.Behaviour, s.GoldTemplate, s.Checking),
    "Prompts": (s.PromptFormat, s.Prompting),
    "Sampling": (s.Seeded, s.Distribution, s.SamplingSettings, s.Cutting, s.Samples),
    "The lens and its links": (
        s.LinkSettings,
        s.LayerChoice,
        s.LensPath,
        s.LensChoice,
        s.LensSettings,
    ),
    "The search": (s.Threshold, s.EffectSettings, s.SentenceSettings, s.Spending, s.RunSettings),
}


def with_flags(
    *groups: type[Settings], only: Collection[str] = (), first: Collection[str] = ()
) -> Callable[[Command], Command]:
    """The command's `**given` takes those that the user gave. The settings have the defaults.

    `first` names those that a newcomer needs, which lead its help.
    """
    headings = {name: _heading(group, name) for group in groups for name in group.model_fields}
    headings |= dict.fromkeys(first, FIRST)
    fields = {
        name: field
        for group in groups
        for name, field in group.model_fields.items()
        if declaration_of(field).help and (name in only or not only)
    }

    def decorate(command: Command) -> Command:
        def parsed(**values: Any) -> None:
            is_given = {k: v is not None and v is not False for k, v in values.items()}
            command(**{k: v for k, v in values.items() if is_given[k] or k not in fields})

        ordered = sorted(fields.items(), key=lambda item: declaration_of(item[1]).order)
        return with_parameters(
            command, [_parameter(n, field, headings[n]) for n, field in ordered], parsed
        )

    return decorate


def _heading(group: type[Settings], name: str) -> str | None:
    """Return the task of the group that first declares a setting."""
    owner = next(kind for kind in group.__mro__[::-1] if name in getattr(kind, "model_fields", ()))
    return next((task for task, owners in _TASKS.items() if owner in owners), None)


def _parameter(name: str, field: FieldInfo, heading: str | None) -> Parameter:
    declared, kind, default = declaration_of(field), _as_typed(field.annotation), field.default
    has_default = not field.is_required() and default is not None and default not in ((), "")
    value = " ".join(map(str, default)) if isinstance(default, tuple) else default
    shown = declared.shown or (value if has_default and kind is not bool else None)
    about = f"{declared.help}{'' if shown is None else f' [default: {shown}]'}"
    flag = option(
        about, flag_of(name), *declared.aliases, rich_help_panel=heading, metavar=_choices(field)
    )
    absent = Parameter.empty if field.is_required() else False if kind is bool else None
    annotation = Annotated[kind if absent is not None else kind | None, flag]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=absent, annotation=annotation)


def _choices(field: FieldInfo) -> str | None:
    kinds = (field.annotation, *get_args(field.annotation))
    listed = "|".join(
        str(v) for kind in kinds if get_origin(kind) is Literal for v in get_args(kind)
    )
    return listed if 0 < len(listed) <= _WIDEST_CHOICES else "CHOICE" if listed else None


def _as_typed(kind: Any) -> Any:
    """Return the type that a flag is parsed as. The settings check the rest."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        return _as_typed(parts[0])
    if origin is tuple and parts[-1] is ...:
        return list[str] if parts[0] is str else str
    if origin is tuple:
        return tuple[*map(_as_typed, parts)]  # type: ignore[misc]
    return str if origin is Literal else kind
