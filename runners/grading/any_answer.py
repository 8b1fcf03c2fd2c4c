"""Reads a reply's final answer with no gold one to say what kind it is: the question says."""

import re
from dataclasses import dataclass

from pts.ingest.questions import Question
from pts.runners.grading.built_in import ChoiceGrader, MathGrader
from pts.runners.grading.canonical.words import FUNCTION_WORDS, stem, words, words_in
from pts.runners.grading.finding.phrases import Phrases
from pts.runners.grading.finding.reading import answering_part, final_answer
from pts.runners.grading.finding.sentence_values import Wanted
from pts.runners.grading.finding.stance import ask_of
from pts.runners.grading.finding.statements import statements
from pts.runners.grading.finding.values import Values
from pts.runners.grading.finding.yes_or_no import YesOrNo
from pts.runners.grading.golds import is_mathematical
from pts.runners.grading.types import Grader, Verdict

_ASKS_YES_OR_NO = re.compile(
    r"(?i)\b(?:yes|true) or (?:no|false)\b|(?:^|[.,:?]\s+)(?:is|are|was|were|do|does|did|can|could"
    r"|will|would|should|has|have)\b(?![^.?]*\bor\b)[^.?]*\?\s*$"
)
_ASKS_FOR_A_NAME = re.compile(r"(?i)\b(?:who|whom|whose|where|name)\b[^.?]*[.?]?\s*$")
_ASKS_FOR_A_VALUE = re.compile(
    r"(?i)[\d\\=]|\bhow (?!d|is|are|w|c)\w+|\b(?:when|year|compute|calculate|solve|sum|product)\b"
)
_ONLY_LEADS_UP = frozenset(words("answer final correct therefore thus so hence called known"))


@dataclass(frozen=True)
class AnyAnswer:
    """`gold` judges success too, where the question has a gold answer."""

    gold: Grader | None = None

    @property
    def name(self) -> str:
        return f"answer and {self.gold.name}" if self.gold else "answer"

    @property
    def judges_success(self) -> bool:
        return self.gold is not None

    def grade(self, question: Question, response: str) -> Verdict:
        verdict = self.gold.grade(question, response) if self.gold else Verdict(None, None)
        if isinstance(self.gold, MathGrader | ChoiceGrader):
            return verdict
        return Verdict(verdict.success, _answer_of(question, response))


def _answer_of(question: Question, response: str) -> str | None:
    text, query = answering_part(response), question.query
    if len(question.options) > 1 and (picked := ChoiceGrader().grade(question, response).answer):
        return picked
    stated = [statement.text for statement in statements(text)[-1:] if statement.text]
    if _ASKS_YES_OR_NO.search(query) and not any(map(is_mathematical, stated)):
        return final_answer(text, YesOrNo(query))
    wants_a_value = _ASKS_FOR_A_VALUE.search(query) and not _ASKS_FOR_A_NAME.search(query)
    if wants_a_value or any(map(is_mathematical, stated)):
        if value := final_answer(text, Values(Wanted(query, is_number=not stated))):
            return value
        if not stated:
            return None
    claim = final_answer(text, Phrases(query, lambda _: [], is_name=False))
    return claim and _news_in(claim, ask_of(query))


def _news_in(claim: str, ask: str) -> str:
    """Return its first run of words that the question lacks: "Paris", of a whole sentence."""
    old = {*map(stem, words(ask)), *map(stem, FUNCTION_WORDS | _ONLY_LEADS_UP)}
    clause = re.split(r"[,;(] | (?:because|which|since) ", re.sub(r"^\w+, ", "", claim))[0]
    new = [word for word in words_in(clause) if stem(word.text) not in old]
    return clause[new[0].start : new[-1].end] if new else clause.strip(" .")
