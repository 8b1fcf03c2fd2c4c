"""Gives a command the flags of its settings, from their declarations."""

from collections.abc import Callable, Collection
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from pts.cli.options import Command, option, with_parameters
from pts.runners.fields import Settings, declaration_of, flag_of


def with_flags(*groups: type[Settings], only: Collection[str] = ()) -> Callable[[Command], Command]:
    """The command's `**given` takes those that the user gave. The settings have the defaults."""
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
        return with_parameters(command, [_parameter(*item) for item in ordered], parsed)

    return decorate


def _parameter(name: str, field: FieldInfo) -> Parameter:
    declared, kind, default = declaration_of(field), _as_typed(field.annotation), field.default
    has_default = not field.is_required() and default is not None and default not in ((), "")
    value = " ".join(map(str, default)) if isinstance(default, tuple) else default
    shown = declared.shown or (value if has_default and kind is not bool else None)
    about = f"{declared.help}{'' if shown is None else f' [default: {shown}]'}"
    flag = option(about, flag_of(name), *declared.aliases)
    absent = Parameter.empty if field.is_required() else False if kind is bool else None
    annotation = Annotated[kind if absent is not None else kind | None, flag]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=absent, annotation=annotation)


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
