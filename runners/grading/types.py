"""What a search asks of a grader."""

from typing import NamedTuple, Protocol

from pts.errors import PtsError
from pts.ingest.questions import Question


class Verdict(NamedTuple):
    success: bool
    answer: str | None
    """What the grader took the response's answer to be, if it found one."""


class Grader(Protocol):
    name: str

    def grade(self, question: Question, response: str) -> Verdict:
        """Judge generated text, which never includes the prompt."""
        ...


class GraderError(PtsError):
    """The grader failed. That is never counted as a wrong answer."""


class UndecidableError(GraderError):
    """The grader cannot judge one response, and would fail on it again."""
