"""Picks the numbers and formulas out of a sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pts.runners.grading.canonical.numbers import FUNCTIONS, SCALES, quantity
from pts.runners.grading.canonical.text import (
    CLOSE,
    OPEN,
    bracketed,
    split_outside_brackets,
    undecorated,
)

_FORMULA = re.compile(rf"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
_NOT_MATH = re.compile(
    rf"""(?P<math>\\(?:text|mathrm|mbox)\w*[ ]?\{{[^{{}}]*\}} | \\[a-zA-Z]+
        | (?<![^\W\d])(?:{FUNCTIONS}|inf(?:inity)?)(?![^\W\d])
        | (?<=\d)(?:[ ](?:{"|".join(SCALES)})\b | [ ]?[aApP]\.?[mM]\b | [eE](?=[-+]?\d)
            | [a-dxyz]{{2,3}}\b))
    | ^\W*(?:\d{{1,2}}[.)](?=[ ]\D)|(?i:step|case|part|method)[ ]\d+) | ^\s*[-*+•][ ]  # an item
    | (?<![\w.])[A-Z][A-Za-z]*-?\d\w*                                     # H2O, COVID-19
    | (?<![a-zA-Z])(?:[aAI](?=[ ][a-zA-Z]{{2}}|'|[ ]\$?\d)|[A-Z](?=\$)) | '[a-z]+
    | (?<=\d[ ])[^\W\dxyzn](?![\w(^]|[ ]?[-+*=])(?:/\w+)?(?:\^\{{?\d\}}?)?  # 5 m/s
    | /?[^\W\d_]{{2,}}(?:/[a-z]+)?(?:\^\{{?-?\d\}}?)?(?:-(?=\d))?           # a word
    | [^\x00-\x7f°≈€£¥₹α-ω] | (?<=°)[CF]\b | [:.!?](?!\S) | ["`\#|~] | \*\* | =?=> | ->""",
    re.VERBOSE,
)
_BETWEEN_VALUES = re.compile(r", |;|,$|(?<=[\d%°)}]) (?=\(|\$?\d[\d,.]*(?![\d/]))")
_WITHOUT_LOOSE_SIGNS = re.compile(r"(?:[-+](?=\S)|(?![-+*/:,<>_ ])).(?:.*[^-+*/=≈:,.<>_ ])?")


class Mention(NamedTuple):
    start: int
    end: int
    text: str


def values_in(sentence: str) -> list[Mention]:
    """Return each delimited formula, and each stretch of mathematics between words, in order."""
    delimited = [
        Mention(*formula.span(), undecorated(formula[1]).rstrip(".,;"))
        for formula in _FORMULA.finditer(sentence)
    ]
    masked = _FORMULA.sub(lambda formula: "\n" * len(formula[0]), sentence)
    masked = re.sub(r"(?<== )\*\*|(?<==)\*\*", "  ", masked)  # a result in bold ends its sum
    masked = _NOT_MATH.sub(lambda found: found["math"] or "\n" * len(found[0]), masked)
    bare = [m for s in re.finditer(r"[^\n]+", masked) for m in _in_stretch(s[0], s.start())]
    return sorted([*delimited, *bare])


def _in_stretch(text: str, start: int) -> Iterator[Mention]:
    # A bracket whose partner lies beyond a word only parts two values.
    paired = {place for first, end in bracketed(text) for place in (first, end - 1)}
    text = re.sub(r"[()\[\]{}]", lambda b: b[0] if b.start() in paired else ";", text)
    for offset, piece in split_outside_brackets(text, _BETWEEN_VALUES):
        if core := _WITHOUT_LOOSE_SIGNS.search(piece):
            is_remark = core[0].startswith("(") and quantity(core[0].strip("()")) is not None
            value = undecorated(core[0].strip("()") if is_remark else core[0])
            yield Mention(
                start + offset + core.start() + is_remark, start + offset + core.end(), value
            )
