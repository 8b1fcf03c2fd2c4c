"""The maths grader: we choose which value is the answer, and math-verify says if it is equal.

Two plain numbers are compared here, which is exact and far faster.
"""

import re
from fractions import Fraction

from pts.ingest.questions import Question
from pts.runners.grading.statements import answering_part, statements
from pts.runners.grading.symbolic import are_equal
from pts.runners.grading.types import Verdict
from pts.runners.grading.values import (
    final_value,
    has_words,
    plain_number,
    readings,
    result_of,
    usual_signs,
)

# H2O, C++, 7UP, 2nd, a date or a time of day.
_NAME_OR_DATE = re.compile(
    r"[A-Z][\w-]*[+#]*|\d+(?:[A-Z]+|st|nd|rd|th|s)|\d+([-/.])\d+\1\d+|\d+:\d\d ?(?i:[ap]\.?m\.?)"
)


class MathGrader:
    name = "math"

    def __init__(self, tolerance: float = 1e-6) -> None:
        self._tolerance = Fraction(tolerance)

    def grade(self, question: Question, response: str) -> Verdict:
        golds = [gold_value(answer) for answer in question.answers]
        wants_number = all(plain_number(gold) is not None for gold in golds)
        answer = final_value(answering_part(response), wants_number=wants_number)
        is_right = answer is not None and any(self._equal(gold, answer) for gold in golds)
        return Verdict(is_right, answer)

    def _equal(self, gold: str, answer: str) -> bool:
        expected, given = readings(gold), readings(answer)
        if not expected or not given:
            return gold == answer or are_equal(gold, answer)
        if len(expected) == len(given):
            expected, given = expected[:1], given[:1]
        return any(self._close(a, b) for a in expected for b in given)

    def _close(self, a: Fraction, b: Fraction) -> bool:
        # Below 0.1 the slack shrinks with the value, or every tiny answer would equal zero.
        return abs(a - b) <= self._tolerance * min(Fraction(1), abs(a) * 10)


def gold_value(answer: str) -> str:
    """Return the value that a gold answer or a worked solution ends on."""
    answer = usual_signs(answer)
    marked = statements(answer)
    if marked and marked[0].is_boxed:
        answer = marked[0].text
    elif marked or (has_words(answer) and plain_number(answer) is None):
        return final_value(answer, wants_number=True) or answer
    answer = answer.strip().strip("$").strip()
    # `x = 5` means 5, but `x + y = 1` is an equation.
    is_value = "=" not in answer or re.fullmatch(r"[a-zA-Z]\s*=[^=a-zA-Z]*", answer)
    return result_of(answer) if is_value else answer


def is_mathematical(answer: str) -> bool:
    """Say whether a gold answer is a number or a formula, or a solution that marks one."""
    if marked := statements(answer):
        return marked[0].is_boxed or is_mathematical(marked[0].text)
    answer = usual_signs(answer)
    if _NAME_OR_DATE.fullmatch(answer):
        return False
    if plain_number(re.sub(r"( [a-z]+){1,2}$", "", answer)) is not None:
        return True
    return not has_words(answer) and bool(re.search(r"[\d\\^=+]", answer))
