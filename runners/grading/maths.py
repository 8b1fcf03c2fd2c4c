"""The maths grader: we choose which value is the answer, and math-verify says if it is equal.

Two plain numbers are compared here, which is exact and a thousand times faster.
"""

import re
from fractions import Fraction

from pts.ingest.questions import Question
from pts.runners.grading.statements import after_thinking, statements
from pts.runners.grading.symbolic import are_equal
from pts.runners.grading.types import Verdict

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = rf"""
    (?P<minus>(?<![\w)%])[-−](?:\\?[$€£¥])?)?
    (?:(?P<whole>\d+)[ ](?=\d+/\d))?
    (?<![\d.])(?P<digits>{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}}(?!\d))?
    (?:[ ]?/[ ]?(?P<below>{_DIGITS}))?
    (?P<percent>[ ]?\\?%)?
"""
_PLAIN = re.compile(rf"(?:\\?[$€£¥]\s*)?\+?{_NUMBER}\.?", re.VERBOSE)
_VALUE = re.compile(
    rf"""
    \\\((?P<inline>.{{1,500}}?)\\\) | \\\[(?P<display>(?s:.{{1,500}}?))\\\]
    | \$\$(?P<double>[^$]{{1,500}})\$\$
    | (?<![\\\w])\$(?P<single>[^\s$][^$\n]{{0,500}}?)(?<![\s=])\$(?![\d<])
    | (?<![^\s=])(?P<bare>[^\s=]{{0,100}}?(?:\\[a-z]*(?:frac|sqrt|pi)|[\^√π])[^\s=]{{0,200}})
    | {_NUMBER}
    """,
    re.VERBOSE,
)
_FORMULA_GROUPS = ("inline", "display", "double", "single", "bare")
_UNIT = re.compile(r"\\(?:text|mathrm|mbox)\s*\{[^{}\d]*\}(?:\^\{?\d\}?)?\s*$")
_LONGEST_NUMBER = 1000


class MathGrader:
    name = "math"

    def __init__(self, tolerance: float = 1e-6) -> None:
        self._tolerance = Fraction(tolerance)

    def grade(self, question: Question, response: str) -> Verdict:
        golds = [gold_value(answer) for answer in question.answers]
        wants_number = all(plain_number(gold) is not None for gold in golds)
        answer = final_value(after_thinking(response), wants_number=wants_number)
        is_right = answer is not None and any(self._equal(gold, answer) for gold in golds)
        return Verdict(is_right, answer)

    def _equal(self, gold: str, answer: str) -> bool:
        expected, given = _readings(gold), _readings(answer)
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
    if statements(answer) or re.search(r"(?<![\\\w{])[^\W\d]{3,}\s|\s[^\W\d]{3,}", answer):
        return final_value(answer, wants_number=True) or answer
    return answer.strip().strip("$").strip()


def is_mathematical(answer: str) -> bool:
    """Say whether a gold answer is a number or a formula, or a solution that marks one."""
    if marked := statements(answer):
        return marked[0].is_boxed or bool(_VALUE.search(marked[0].text))
    words = re.findall(r"(?<![\\a-zA-Z])[^\W\d_]{3,}", _UNIT.sub("", answer))
    is_formula = not words and bool(re.search(r"[\d\\^=+]", answer))
    is_date_or_time = re.fullmatch(r"\d+([-/.])\d+\1\d+|\d+:\d\d( ?[ap]\.?m\.?)?", answer.lower())
    return is_formula and not is_date_or_time


def final_value(text: str, *, wants_number: bool) -> str | None:
    """Return the marked answer or, failing that, the last value in `text`."""
    for statement in statements(text):
        if statement.is_boxed:
            return _result_of(statement.text) if wants_number else statement.text
        if not wants_number and not re.search(r"\$|\\[(\[]|[^\W\d]{3,} ", statement.text):
            return statement.text.strip("*")
        if values := _values(statement.text, wants_number, after_last_equals=True):
            hedge = len(values) > 1 and f"{values[0]} or {values[1]}" in statement.text
            return None if hedge and not _same_number(*values[:2]) else values[0]
    values = _values(text, wants_number)
    return values[-1] if values else None


def plain_number(text: str) -> Fraction | None:
    match = _PLAIN.fullmatch(text.strip()) if len(text) <= _LONGEST_NUMBER else None
    if match is None:
        return None
    below = Fraction((match["below"] or "1").replace(",", ""))
    if not below:
        return None
    value = Fraction(match["digits"].replace(",", "") + (match["exponent"] or "")) / below
    value += int(match["whole"] or 0)
    return -value if match["minus"] else value


def _same_number(first: str, second: str) -> bool:
    return not set(_readings(first)).isdisjoint(_readings(second))


def _readings(text: str) -> list[Fraction]:
    """Return what a plain number may mean: 25% answers both "what percent" and "what share"."""
    value = plain_number(text)
    if value is None:
        return []
    return [value, value / 100] if "%" in text else [value]


def _values(text: str, wants_number: bool, *, after_last_equals: bool = False) -> list[str]:
    matches = list(_VALUE.finditer(text))
    if after_last_equals:
        matches = [m for m in matches if m.end() > text.rfind("=")] or matches
    values = []
    for match in matches:
        formula = next((match[group] for group in _FORMULA_GROUPS if match[group]), None)
        if formula is None:
            values.append(match[0])
        elif not wants_number:
            values.append(formula.strip().rstrip(".,;"))
        elif re.search(r"\d|\\pi|π", formula) and not re.fullmatch(r"[a-z]+\^\d\W*", formula):
            values.append(_result_of(formula))
    return values


def _result_of(formula: str) -> str:
    """Reduce `5 + 3 = 8 \\text{ apples}` to `8`."""
    result = formula.rpartition("=")[2].strip().rstrip(".,;*")
    result = _UNIT.sub("", result) or result
    result = re.sub(r"(?<=\d) +[^\W\d]{3,}(?: [^\W\d]+)*$", "", result)
    return re.sub(r"(?<=\d)(?:\{,\}|,?\\[,!])(?=\d{3})", "", result).strip()
