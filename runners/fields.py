"""How a setting is declared. Its flag, its reference entry and its part in a run's id follow."""

import re
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from pts.errors import PtsError, brief
from pts.schema.values import describe

InId = Literal["value", "content", "no"]
"""By its value; by the hash of what it names or chooses; or not at all, as it changes no result."""

REQUIRED: Any = ...
_DECLARED = count()


class Declaration(NamedTuple):
    help: str | None
    """None for a setting with no flag."""
    aliases: tuple[str, ...]
    shown: str | None
    """The default in words, where its value would not say."""
    in_id: InId
    order: int


def setting(
    default: Any,
    help: str | None,
    *aliases: str,
    shown: str | None = None,
    in_id: InId = "value",
    **limits: Any,
) -> Any:
    field = Field(default, **limits)
    field.metadata.append(Declaration(help, aliases, shown, in_id, next(_DECLARED)))
    return field


def declaration_of(field: FieldInfo) -> Declaration:
    declared = (item for item in field.metadata if isinstance(item, Declaration))
    return next(declared, Declaration(None, (), None, "value", 0))


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse_numbers(text: str) -> tuple[int, ...]:
    """Read whole numbers and ranges, as in `1-6,8,10`."""
    parts = [
        re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in text.replace(",", " ").split()
    ]
    ranges = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else () for part in parts]
    if not ranges or not all(ranges):
        raise PtsError(f"{brief(text)} is not a list of whole numbers or ranges, as in 1-6,8,10")
    return tuple(dict.fromkeys(number for numbers in ranges for number in numbers))


def _layers(value: Any) -> Any:
    return (
        value if not isinstance(value, str) else None if value == "auto" else parse_numbers(value)
    )


Positive = Annotated[int, Field(ge=1, le=10**6)]
Layers = Annotated[tuple[Annotated[int, Field(ge=0)], ...] | None, BeforeValidator(_layers)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise PtsError(describe(error)) from error

    @classmethod
    def taken_from(cls, values: "dict[str, Any] | Settings") -> Self:
        """Build from those of `values` that are this class's, and are not None."""
        given = values if isinstance(values, dict) else vars(values)
        return cls.checked(**{k: given[k] for k in cls.model_fields if given.get(k) is not None})

    def affecting_results(self) -> dict[str, Any]:
        """Return the settings whose values are in a run's id."""
        fields = type(self).model_fields
        names = {name for name, field in fields.items() if declaration_of(field).in_id == "value"}
        return self.model_dump(mode="json", include=names - self.unused())

    def as_flags(self) -> list[str]:
        """Return the words that give these settings, where they are not the defaults."""
        words = []
        for name, value in self.model_dump(mode="json", exclude_defaults=True).items():
            if declaration_of(type(self).model_fields[name]).help is None or value is None:
                continue
            is_numbers = isinstance(value, list) and not any(isinstance(v, str) for v in value)
            parts = [",".join(map(str, value))] if is_numbers else value
            for part in parts if isinstance(parts, list) else [parts]:
                words += [flag_of(name)] if part is True else [flag_of(name), str(part)]
        return words

    def unused(self) -> set[str]:
        """Name the settings that the others leave with nothing to do."""
        return set()
