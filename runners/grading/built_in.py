"""The built-in graders. Each finds a reply's final answer, and compares it with the gold one."""

import re
from fractions import Fraction
from functools import lru_cache

from pts.ingest.labels import labels_named
from pts.ingest.questions import Question
from pts.runners.grading.canonical.formulas import parts_of, result_of
from pts.runners.grading.canonical.numbers import clock_times, quantity
from pts.runners.grading.canonical.text import tidy, undecorated
from pts.runners.grading.canonical.words import POLARITY, words
from pts.runners.grading.comparing import mentions, order_matters, same_value
from pts.runners.grading.finding.choices import Choices
from pts.runners.grading.finding.letters import Letters
from pts.runners.grading.finding.phrases import AsItStands, Phrases, Signs
from pts.runners.grading.finding.reading import answering_part, final_answer
from pts.runners.grading.finding.sentence_values import Wanted
from pts.runners.grading.finding.values import Values
from pts.runners.grading.finding.yes_or_no import YesOrNo
from pts.runners.grading.golds import gold_text, gold_values, is_mathematical
from pts.runners.grading.types import Verdict

GRADER_VERSION = 2
"""Raise this with any change to a verdict or an answer. It is in the id of each run that grades."""


class MathGrader:
    name = "math"

    def __init__(self, tolerance: float = 1e-6) -> None:
        self._tolerance = Fraction(tolerance)

    def grade(self, question: Question, response: str) -> Verdict:
        text, in_order, found = answering_part(response), order_matters(question.query), []
        for gold in (value for answer in question.answers for value in gold_values(answer)):
            answer = final_answer(text, _values_like(gold, question.query))
            if answer and same_value(gold, answer, in_order=in_order, tolerance=self._tolerance):
                return Verdict(True, answer)
            found.append(answer)
        return Verdict(False, next(iter(found), None))


class ChoiceGrader:
    """The reply must pick the gold options and no other, by their letters or their texts."""

    name = "choice"

    def grade(self, question: Question, response: str) -> Verdict:
        options, gold = question.options, gold_labels(question)
        choices = _choices(question.query, tuple(options.items()), len(gold) > 1)
        picked = final_answer(answering_part(response), choices)
        return Verdict(picked is not None and set(picked.split(", ")) == gold, picked)


class ShortAnswerGrader:
    """The reply must assert the gold phrase: not deny it, list it among others, or hedge."""

    name = "short"

    def grade(self, question: Question, response: str) -> Verdict:
        text, query = answering_part(response), question.query
        golds = [gold_text(answer) for answer in question.answers]
        if all(gold.lower().rstrip(".") in ("yes", "no", "true", "false") for gold in golds):
            said = final_answer(text, YesOrNo(query))
            is_right = any(POLARITY[words(gold)[0]] is POLARITY.get(said or "") for gold in golds)
            return Verdict(is_right, said)
        if not any(re.search(r"\w", gold) for gold in golds):
            said = final_answer(text, Signs())
            return Verdict(list(said or "") in map(words, golds), said)
        phrases = Phrases(
            query,
            lambda sentence: [span for gold in golds for span in mentions(gold, sentence, query)],
            is_name=golds[0][:1].isupper() and not golds[0].isupper(),
        )
        said = final_answer(text, phrases)
        return Verdict(said is not None and phrases.is_gold(said), said)


class ExactGrader:
    """The stated answer must be the gold one, up to case, accents, punctuation and an article."""

    name = "exact"

    def grade(self, question: Question, response: str) -> Verdict:
        said = final_answer(answering_part(response), AsItStands())
        golds = [words(gold_text(answer)) for answer in question.answers]
        return Verdict(said is not None and words(said) in golds, said)


def gold_labels(question: Question) -> frozenset[str]:
    """Return the options that are right. Of several, a reply must pick all. Empty if unclear."""
    named = [labels_named(gold_text(answer), question.options) for answer in question.answers]
    return frozenset().union(*named) if all(named) else frozenset()


@lru_cache(maxsize=256)
def _values_like(gold: str, query: str) -> Values:
    parts = parts_of(gold)
    is_number = all(p.spellings and quantity(result_of(p.spellings[0])) for p in parts)
    is_equation = any("=" in p.spellings[0] and not p.name for p in parts if p.spellings)
    has_colon = ":" in gold or bool(clock_times(gold))
    return Values(Wanted(query, max(1, len(parts)), is_number and not is_equation, has_colon))


@lru_cache(maxsize=256)
def _choices(query: str, options: tuple[tuple[str, str], ...], wants_several: bool) -> Choices:
    texts = {label: undecorated(tidy(text)) for label, text in options}
    are_values = sum(map(is_mathematical, texts.values())) > len(texts) / 2
    # The options' own numbers are not among those that the question gives.
    stem = query[: query.rfind(options[0][1])] if options else query
    return Choices(
        Letters(query, texts, wants_several), Values(Wanted(stem)) if are_values else None
    )
