"""What a search asks of a grader."""

from typing import Literal, NamedTuple, Protocol

from pts.errors import PtsError
from pts.ingest.questions import Question


class Verdict(NamedTuple):
    success: bool | None
    """None where answers are followed, and there is no gold one."""
    answer: str | None
    """What the grader took the response's answer to be, if it found one."""


class Grader(Protocol):
    @property
    def name(self) -> str: ...

    def grade(self, question: Question, response: str) -> Verdict:
        """Judge generated text, which never includes the prompt."""
        ...


class Forcing(NamedTuple):
    """What a response that was cut off is made to write, if anything, by where it was."""

    in_a_thought: Literal["answer", "reply"] | None = "answer"
    in_a_reply: Literal["answer"] | None = "answer"


def forcing_of(grader: Grader) -> Forcing:
    return getattr(grader, "forcing", Forcing())


class GraderError(PtsError):
    """The grader failed. That is never counted as a wrong answer."""


class UnsuitableQuestionError(PtsError):
    """This question cannot be searched. A run records why, and goes on to the next."""


class UndecidableError(GraderError, UnsuitableQuestionError):
    """The grader cannot judge one response, and would fail on it again."""
