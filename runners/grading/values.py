"""Finds the number or formula that a text gives as its result."""

import re
import unicodedata
from fractions import Fraction

from pts.runners.grading.statements import Statement, statements

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = rf"""
    (?P<minus>(?<![\w)%])[-−–](?:\\?[$€£¥])?|\b[nN]egative[ ])?
    (?:(?P<whole>\d+)[ ](?=\d+/\d))?
    (?<![\d.A-Z_])(?P<digits>{_DIGITS})
    (?:(?:[eE]|[ ]?(?:[×x*]|\\times)[ ]?10\^\{{?)(?P<exponent>[-+]?\d{{1,3}})(?!\d)\}}?)?
    (?:[ ]?/[ ]?(?P<below>{_DIGITS}))?
    (?:[ ](?P<scale>{"|".join(_SCALES)})\b)?
    (?P<percent>[ ]?\\?%)?
"""
_PLAIN = re.compile(rf"(?:\\?[$€£¥]\s*)?\+?{_NUMBER}\.?", re.VERBOSE)
_VALUE = re.compile(
    rf"""
    \\\((?P<inline>.{{1,500}}?)\\\) | \\\[(?P<display>(?s:.{{1,500}}?))\\\]
    | \$\$(?P<double>[^$]{{1,500}})\$\$
    | (?<![\\\w])\$(?P<single>[^\s$][^$\n]{{0,500}}?)(?<![\s=])\$(?![\d<])
    | (?<![^\s=])(?P<bare>
        (?:\d+[ ](?=\\))?[^\s=]{{0,100}}?(?:\\[a-z]*(?:frac|sqrt|pi)|\^)[^\s=]{{0,200}}
        | -?\d+[xyzn]\b(?![ ]?\d)
    )
    | {_NUMBER}
    """,
    re.VERBOSE,
)
_FORMULA_GROUPS = ("inline", "display", "double", "single", "bare")
_LATEX_UNIT = re.compile(r"\\(?:text|mathrm|mbox)\s*\{[^{}\d]*\}(?:\^\{?\d\}?)?\s*$")
_WORD = re.compile(r"(?<![\\\w{])(?!(?:sin|cos|tan|log|ln|sqrt|pi)\b)[^\W\d_]{2,}(?![\w^])[:,]?")
_BEFORE_A_DIRECT_ANSWER = re.compile(
    r"""(?:[\s"'*$€£¥~≈\\(\[]|about|approximately|exactly|therefore|thus|then|simply|indeed|,)*"""
)
_NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(
        "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
    )
}
_LONGEST_NUMBER = 1000


def final_value(text: str, *, wants_number: bool) -> str | None:
    """Return the marked answer or, failing that, the last value in `text`."""
    text = usual_signs(text)
    for statement in statements(text):
        if statement.is_boxed:
            return result_of(statement.text) if wants_number else statement.text
        if values := _stated_values(statement, wants_number):
            return values[0] if len(values) == 1 else None
    return next((value for _, value in reversed(_values(text, wants_number))), None)


def plain_number(text: str) -> Fraction | None:
    match = _PLAIN.fullmatch(text.strip()) if len(text) <= _LONGEST_NUMBER else None
    below = Fraction((match["below"] or "1").replace(",", "")) if match else None
    if match is None or not below:
        return None
    value = Fraction(f"{match['digits'].replace(',', '')}e{match['exponent'] or 0}") / below
    value = (value + int(match["whole"] or 0)) * _SCALES.get(match["scale"], 1)
    return -value if match["minus"] else value


def readings(text: str) -> list[Fraction]:
    """Return what a plain number may mean: 25% answers both "what percent" and "what share"."""
    value = plain_number(text)
    if value is None:
        return []
    return [value, value / 100] if "%" in text else [value]


def result_of(formula: str) -> str:
    """Reduce `5 + 3 = 8 \\text{ apples}` to `8`. An inequality or a list of roots stays whole."""
    if re.search(r"[<>≤≥≠]|!=|\\[lgn]eq?\b|=.*(?:\b(?:or|and)\b|,\s|;).*=", formula):
        return formula.strip()
    result = formula.rpartition("=")[2].strip().rstrip(".,;*")
    result = _LATEX_UNIT.sub("", result) or result
    if plain_number(result) is None:
        result = re.sub(r"(?<=\d) +[^\W\d]{2,}(?: [^\W\d]+)*$", "", result)
    return re.sub(r"(?<=\d)(?:\{,\}|,?\\[,!])(?=\d{3})", "", result).strip()


def usual_signs(text: str) -> str:
    """Spell ½, √ and π as the parsers read them, and drop the power of a unit such as cm^2."""
    text = re.sub(r"(?:(?<=\d)|\b)([ck]?m|mm|ft|in|units?)(?:\^\{?[23]\}?|[²³])", r"\1", text)
    if text.isascii():
        return text
    text = re.sub(
        r"(\d?)([¼-¾⅐-⅞])",
        lambda m: f"{m[1]} {unicodedata.normalize('NFKC', m[2]).replace('⁄', '/')}".lstrip(),
        text,
    )
    text = re.sub(r"√(?:(\d+|[a-z])|\(([^()]*)\))", lambda m: rf"\sqrt{{{m[1] or m[2]}}}", text)
    return text.replace("π", r"\pi").replace("²", "^2").replace("³", "^3")


def has_words(text: str) -> bool:
    return bool(_WORD.search(_LATEX_UNIT.sub("", text)))


def _stated_values(statement: Statement, wants_number: bool) -> list[str]:
    """Return the value after a marker, or two if it hedges between them."""
    text = statement.text
    word = re.match(r"[a-z]+\b(?![- ](?:hundred|thousand|and|half|of)|.*\d)", text.lower())
    if wants_number and word and word[0] in _NUMBER_WORDS:
        return [_NUMBER_WORDS[word[0]]]
    values = _values(text, wants_number)
    is_item = re.match(r"\d{1,2}[.)] \w", text)
    if is_item or not values or not _BEFORE_A_DIRECT_ANSWER.fullmatch(text, 0, values[0][0]):
        # Prose follows the marker, so it heads a worked answer that ends on its result.
        return [value for _, value in _values(statement.passage, wants_number)[-1:]]
    if wants_number and "=" in text and not has_words(text.partition("=")[0]):
        values = [found for found in values if found[0] > text.rfind("=")] or values
    (start, first), *others = values
    is_hedged = (
        others
        and re.search(r"\bor\W*$", text[start : others[0][0]])
        and set(readings(first)).isdisjoint(readings(others[0][1]))
    )
    return [first, others[0][1]] if is_hedged else [first]


def _values(text: str, wants_number: bool) -> list[tuple[int, str]]:
    """Return each value that is not denied, with where it starts."""
    found = _numbers(text) if wants_number else _formulas(text)
    return [
        (at, v) for at, v in found if not re.search(r"\bnot [$\\(]*$", text[max(0, at - 8) : at])
    ]


def _numbers(text: str) -> list[tuple[int, str]]:
    found = []
    for match in _VALUE.finditer(text):
        formula = next((match[group] for group in _FORMULA_GROUPS if match[group]), None)
        if formula is None:
            found.append((match.start(), match[0]))
        elif re.search(r"\d|\\pi", formula):
            found.append((match.start(), result_of(formula)))
    return found


def _formulas(text: str) -> list[tuple[int, str]]:
    """Return the delimited formulas or, if there are none, the stretches between words."""
    delimited = [
        (match.start(), formula.strip().rstrip(".,;"))
        for match in _VALUE.finditer(text)
        for formula in filter(None, match.group(*_FORMULA_GROUPS[:-1]))
    ]
    masked = _WORD.sub(lambda word: "\n" * len(word[0]), text)
    stretches = [
        (run.start(), run[0].strip("*.,;: "))
        for run in re.finditer(r"[^\n\s](?:(?!\.\s)[^\n])*", masked)
    ]
    return delimited or [(at, run) for at, run in stretches if re.search(r"[\d\\^=+]", run)]
