"""A trace that a user brings, as every format gives it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_of
from pts.ingest.entries import Entry
from pts.ingest.named_records import Record, structure_in, value_of
from pts.ingest.questions import Question, Rendered


@dataclass(frozen=True)
class Response:
    text: str
    """All of it, unless the thought came apart."""
    thought: str | None = None
    steps: tuple[str, ...] = ()
    """If it came in steps. They join to `text`."""
    token_ids: tuple[int, ...] = ()
    is_cut: bool = False
    token_limit: int | None = None
    """From a log that does not say whether it was cut off."""
    fields: Record = field(default_factory=dict, compare=False)
    """What its record says of it alone."""


class Exchange(NamedTuple):
    """What one record holds."""

    asked: Record
    """The question and its gold answer, as a dataset would have them."""
    responses: Sequence[Response]
    fields: Record | None = None
    """The user's ids and labels, if they are not the rest of `asked`."""
    rendered: Rendered | None = None
    stops: tuple[str, ...] = ()


class Format(NamedTuple):
    name: str
    read: Callable[[Record], Exchange]


class GivenTrace(NamedTuple):
    question: Question
    response: Response
    fields: Record
    entry: Entry
    key: Hashable
    """Shared by the records that repeat one trace."""

    def field_text(self, key: str) -> str:
        return "".join(answers_of(value_of(self.fields, key)))


def distinct(traces: Iterable[GivenTrace]) -> list[GivenTrace]:
    first: dict[Hashable, GivenTrace] = {}
    for trace in traces:
        first.setdefault(trace.key, trace)
    return list(first.values())


def token_ids_in(value: Any) -> tuple[int, ...]:
    ids = structure_in(value) or ()
    if not isinstance(ids, Iterable) or not all(type(i) is int for i in ids):
        raise PtsError(f"its token ids are {brief(value)}, not a list of whole numbers")
    return tuple(ids)


def text_in(value: Any, noun: str) -> str:
    """A spreadsheet or pandas may have made a short response a number."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise PtsError(f"its {noun} is {brief(value)}, not text")
    return "" if value is None or value != value else str(value)
