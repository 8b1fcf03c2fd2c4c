"""What `pts what-if` is asked: a place in a stored trace, and any edit there."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pts.errors import PtsError, brief
from pts.ingest.entries import column_name, is_utf8
from pts.ingest.named_records import named_records
from pts.schema.values import describe

EditKind = Literal["replace", "insert", "insert_after", "delete"]

MOST_EDITS = 100_000
_EDITS: tuple[EditKind, ...] = ("replace", "insert", "insert_after", "delete")
_TEXTS = ("replace", "insert", "insert_after", "at", "keep_through")
_OTHER_NAMES = {
    **dict.fromkeys(("event_id", "event", "finding_id"), "finding"),
    **dict.fromkeys(("replacement", "replace_with"), "replace"),
    "trace_id": "trace",
    "insert_before": "insert",
}
_Text = Annotated[str, Field(min_length=1)] | None


class Asking(BaseModel):
    """With no edit, it asks for the effect of the text that is there."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    name: _Text = None
    finding: _Text = None
    trace: _Text = None
    at: _Text = None
    occurrence: Annotated[int, Field(ge=1)] | None = None
    token_start: Annotated[int, Field(ge=0)] | None = None
    token_end: Annotated[int, Field(ge=0)] | None = None
    replace: _Text = None
    insert: _Text = None
    insert_after: _Text = None
    delete: bool = False
    keep_through: _Text = None
    answer: _Text = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _EDITS) > 1:
            raise ValueError("give one of replace, insert, insert_after and delete")
        if (self.token_start is None) != (self.token_end is None):
            raise ValueError("token_start and token_end go together")
        if self.at and (self.finding or self.token_start is not None):
            raise ValueError("name the place in one way: by a finding, its text or its tokens")
        if self.occurrence and not self.at:
            raise ValueError("occurrence counts the text of at")
        if self.keep_through and not self.edit:
            raise ValueError("keep_through is for an edit")
        if not all(is_utf8(getattr(self, name) or "") for name in _TEXTS):
            raise ValueError("its text is not UTF-8")
        return self

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise PtsError(describe(error)) from error

    @property
    def edit(self) -> EditKind | None:
        return next((kind for kind in _EDITS if getattr(self, kind)), None)

    @property
    def has_a_place(self) -> bool:
        return bool(self.finding or self.at) or self.token_start is not None


def read_edits(source: str, warn: Callable[[str], None]) -> list[tuple[int, Asking]]:
    """Return each row with its line."""
    known = [*Asking.model_fields, *_OTHER_NAMES]
    records = named_records(source, None, "train", known, noun="edits", may_have_totals=False)
    if len(records.entries) > MOST_EDITS:
        raise PtsError(f"{source} has over {MOST_EDITS:,} edits; split it")
    fields = {c: _OTHER_NAMES.get(column_name(c), column_name(c)) for c in records.columns}
    if unused := [column for column, name in fields.items() if name not in known]:
        warn(f"Not using these columns of {source}: {brief(unused, 200)}.")
    found = []
    for entry in records.entries.values():
        try:
            asked = Asking.checked(**_values(entry.value, fields))
            if not asked.has_a_place:
                raise PtsError("it names no place: give finding, at, or token_start and token_end")
            if not asked.edit and set(_EDITS) & set(fields.values()):
                raise PtsError("it has no edit; to remove text, set delete to true")
        except PtsError as error:
            raise PtsError(f"{source}, line {entry.line}: {error}") from error
        found.append((entry.line, asked))
    return found


def _values(record: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    """A space is text. A number is too, if it is plain how it was spelt."""
    values: dict[str, Any] = {}
    for column, value in record.items():
        name = fields[column]
        if isinstance(value, str) and name not in _TEXTS:
            value = value.strip()
        if name not in Asking.model_fields or value in (None, "") or value != value:
            continue
        if name in (*_TEXTS, "name", "trace", "answer") and not isinstance(value, str):
            if isinstance(value, dict | list):
                raise PtsError(f"its {column} holds many values; write one record for each edit")
            if type(value) is not int:
                raise PtsError(f"its {column} is {brief(value)}, not text; put it in quotes")
            value = str(value)
        if values.setdefault(name, value) != value:
            raise PtsError(f"two of its columns give {name}")
    return values
