"""Reads a reply's final answer with no gold one to say what kind it is.

An answer that the reply marks shows its own kind. Otherwise the question says what to look for.
Spellings that only a gold answer would tell to be one, as of a date or a list, are made one here.
"""

import calendar
import re
from dataclasses import dataclass

from pts.ingest.questions import Question
from pts.runners.grading.built_in import ChoiceGrader, MathGrader
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.canonical.formulas import parts_of
from pts.runners.grading.canonical.words import FUNCTION_WORDS, plain, stem, words, words_in
from pts.runners.grading.comparing import order_matters
from pts.runners.grading.finding.phrases import Phrases
from pts.runners.grading.finding.reading import answering_part, final_answer
from pts.runners.grading.finding.sentence_values import Wanted
from pts.runners.grading.finding.stance import ask_of, emphasised
from pts.runners.grading.finding.statements import statements
from pts.runners.grading.finding.values import Values
from pts.runners.grading.finding.yes_or_no import YesOrNo
from pts.runners.grading.golds import is_mathematical
from pts.runners.grading.types import Grader, Verdict

_ASKS_YES_OR_NO = re.compile(
    r"(?i)\b(?:yes|true) or (?:no|false)\b|(?:^|[.,:?]\s+)(?:is|are|was|were|do|does|did|can|could"
    r"|will|would|should|has|have)\b(?![^.?]{0,300}\bor\b)[^.?]{0,300}\?\s*$"
)
_ASKS_FOR_A_VALUE = re.compile(
    r"(?i)\bhow (?!d[oi]|is|are|w[aeoi]|c[ao][nu])\w+|\b(?:when|year|time|compute|calculate|solve"
    r"|simplify|evaluate|sum|product|probability|percent\w*|number|value)\b"
)
_ASKS_FOR_A_NAME = re.compile(
    r"(?i)\b(?:who|whom|whose|where|name|(?:what|which) (?:day|month|colou?r|city|country|word))\b"
)
_MONTHS = "|".join(name[:3] + f"(?:{name[3:]})?" for name in calendar.month_name[1:])
_DAY = r"\d{1,2}(?!\d)"
_DATE = re.compile(
    rf"\b(?:({_DAY})\w{{0,2}} (?:of )?)?({_MONTHS})\b\.?(?(1)| ({_DAY})\w{{0,2}})(?:,? (\d{{4}}))?"
)
_ASIDE = re.compile(r"[,;] | \(| [-—–] | (?:because|which|since|while) | in (?=\d)")
_LEADS_UP = re.compile(r"(?i)^(?:.*\b(?:so|thus|therefore|hence)\b|.*\b\w+e[dn] by\b),? ")
_NO_NEWS = frozenset(
    map(stem, FUNCTION_WORDS | {"answer", "final", "correct", "called", "known", "through", "via"})
)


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
        return Verdict(verdict.success, _answer_of(question, response) or None)


def gold_grader_in(name: str | None) -> str | None:
    """Return the name of the grader that judged success, given that of a question's grader."""
    return None if name in (None, "answer") else str(name).removeprefix("answer and ")


def _answer_of(question: Question, response: str) -> str | None:
    text, query = answering_part(response), question.query
    if len(question.options) > 1:
        return ChoiceGrader().grade(question, response).answer
    ask, stated = ask_of(query), "".join(statement.text for statement in statements(text)[-1:])
    is_a_value = bool(stated) and is_mathematical(stated)
    if _ASKS_YES_OR_NO.search(query) and not is_a_value:
        return final_answer(text, YesOrNo(query))
    claim = final_answer(text, Phrases(query, lambda _: [], is_name=False)) or ""
    if (date := _date_in(claim, query)) and not re.search(r"(?i)(?:what|which) year", ask):
        return date
    has_figures = re.search(r"[\d\\=]", stated or query + claim)
    asks_a_value = _ASKS_FOR_A_VALUE.search(ask) and (has_figures or not stated)
    if is_a_value or (not _ASKS_FOR_A_NAME.search(ask) and (asks_a_value or has_figures)):
        value = _value_in(text, query, stated)
        if value or asks_a_value or (not stated and re.search(r"\d", claim)):
            return value
    bold = [plain(part) for part in emphasised(text) if plain(part) in claim]
    return next(
        filter(None, (_news_in(part, ask) for part in (*bold[-1:], claim))), claim.strip(".")
    )


def _value_in(text: str, query: str, stated: str) -> str | None:
    has_colon = bool(re.search(r"(?i)\b(?:what time|ratio)\b", query))
    is_number = not (stated or re.search(r"(?i)simplify|expand|factor|deriv|integra", query))
    value = final_answer(text, Values(Wanted(query, is_number=is_number, has_colon=has_colon)))
    if not value and not stated and "=" in query:  # an equation may have two roots
        value = final_answer(text, Values(Wanted(query, count=2)))
    if value and has_colon:
        return value.lower()
    if value and len(parts_of(value)) > 1 and not order_matters(query) and value[0] not in "([":
        return ", ".join(sorted((canonical_answer(value) or "").split(", ")))
    return value


def _date_in(claim: str, query: str) -> str | None:
    """Return the last that the question does not give, as in "July 20, 1969"."""
    given, found = ([_spelt(date) for date in _DATE.finditer(text)] for text in (query, claim))
    return next((date for date in reversed(found) if date not in given), None)


def _spelt(date: re.Match[str]) -> str:
    day, month, day_after, year = date.groups()
    (name,) = (name for name in calendar.month_name if name.startswith(month))
    return f"{name} {int(day or day_after)}" + (f", {year}" if year else "")


def _news_in(claim: str, ask: str) -> str | None:
    """Return the words of its main clause that the question lacks: "Paris", of a sentence."""
    asked = set(map(stem, words(ask)))
    for clause in _ASIDE.split(_LEADS_UP.sub("", claim)):
        said = [word for word in words_in(clause) if stem(word.text) not in _NO_NEWS]
        # If the question offers the answers, the reply adds no word but names one.
        names = [word for word in said if clause[word.start].isupper()][-1:]
        if new := [word for word in said if stem(word.text) not in asked] or names:
            return re.sub(r"(?<=\b\w)\. ?", " ", clause[new[0].start : new[-1].end])
    return None
