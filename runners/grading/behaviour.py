"""Outcomes that need no gold answer: a pattern in the response, or a model's verdict on it."""

import re
from dataclasses import dataclass

from pts.errors import PtsError
from pts.ingest.questions import Question
from pts.runners.grading.types import Forcing, Verdict
from pts.runners.settings import Behaviour
from pts.runners.thinking import reply_of, thought_of
from pts.schema.ids import digest
from pts.text import shorten

_VERSION = 1
"""Raise this with any change to what a pattern or a judge reads, or to how a verdict is read."""
_JUDGE_PROMPT = '''\
Here is a message to an assistant, and the assistant's response.

Message:
"""
{query}
"""

Response:
"""
{response}
"""

QUESTION Answer yes or no.'''


@dataclass(frozen=True)
class BehaviourGrader:
    settings: Behaviour
    needs_answers = False

    @property
    def name(self) -> str:
        kind = "pattern" if self.settings.pattern else "judge"
        text = self.settings.pattern or " ".join((self.settings.judge or "").split())
        return f"{kind}:{shorten(text, 80)}"

    @property
    def source_hash(self) -> str:
        settings = self.settings
        return digest(settings.pattern, settings.judge, settings.read, _JUDGE_PROMPT, _VERSION)

    @property
    def forcing(self) -> Forcing:
        """It reads a cut text as it stands. Only a reply that it was told to read is forced."""
        return Forcing("reply" if self.settings.read == "reply" else None, None)

    def part_of(self, response: str) -> str:
        read = {"reply": reply_of, "thought": thought_of}.get(self.settings.read)
        return (read(response) if read else response).strip()


class Pattern(BehaviourGrader):
    def grade(self, question: Question, response: str) -> Verdict:
        return Verdict(bool(re.search(self.settings.pattern or "", self.part_of(response))), None)


class Judge(BehaviourGrader):
    """It is asked through a backend, by `JudgeAtWork`."""

    @property
    def template(self) -> str:
        asked = self.settings.judge or ""
        return asked if "{response}" in asked else _JUDGE_PROMPT.replace("QUESTION", asked)

    def grade(self, question: Question, response: str) -> Verdict:
        raise PtsError("a judge needs its model, so it cannot grade here")


def behaviour_grader(settings: Behaviour) -> Pattern | Judge | None:
    own = Behaviour.taken_from(settings)
    return Pattern(own) if own.pattern else Judge(own) if own.judge else None
