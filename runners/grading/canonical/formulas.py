"""A mathematical answer as its parts, each in the LaTeX that math-verify reads."""

import re
from typing import NamedTuple

from pts.runners.grading.canonical.numbers import FUNCTIONS, quantity
from pts.runners.grading.canonical.text import split_outside_brackets, undecorated

_BETWEEN_PARTS = re.compile(r"(?:,(?!(?<=\d,)\d{3}(?!\d)|(?<=\d,)\d\d,\d{3}(?!\d))|;| and | or )+")
_EQUALS = re.compile(r"(?<![<>!])=")
_RELATION = re.compile(r"[<>]|!=|\\(?:[lgn]eq?|in)\b")
_NAME = re.compile(r"\\?[^\W\d][\w ]*(?:_\{\w+\})?(?:\([\w, ]*\))?")
_AS_LATEX = (
    (r"\\?sqrt ?(?:\(([^()]*)\)|(\d+)\b(?!\}))", r"\\sqrt{\1\2}"),
    (rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-zA-Z])", r"\\\1 "),
    (r"(?<![\\a-z])inf(?:inity)?\b", r"\\infty "),
    (r"\^(?:\(([^()]*)\)|(-?\d{2,}|-\d))", r"^{\1\2}"),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    (r"(?<=\d) ?x (?=\d)|\*", r"\\cdot "),
    (r"\{bmatrix\}", "{pmatrix}"),
    (r"(?<=\d)_(\d+)", r"_{\1}"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"^[a-z] ?\\in\b|°|\$", ""),
    (r"\\[lr]?angle(?= ?[-\d])", "("),
    (r"\\rangle", ")"),
)


class Part(NamedTuple):
    name: str
    """The `x` of `x = 5`."""
    spellings: tuple[str, ...]
    """One value, as in `10/3 ≈ 3.33`."""


def parts_of(answer: str) -> list[Part]:
    """Split `x = 2 or x = 5`, `216 and 343` and `1 ± √2`. A tuple or an interval is one part."""
    parts = []
    for _, piece in split_outside_brackets(undecorated(answer), _BETWEEN_PARTS):
        piece = piece.strip().removeprefix("and ").removeprefix("or ").rstrip(". ")
        signed = [piece.replace(r"\pm", s) for s in "+-"] if piece.count(r"\pm") == 1 else [piece]
        parts += [_part(text) for text in signed if text]
    return [_without_its_label(part) for part in parts] if parts[1:] else parts


def result_of(formula: str) -> str:
    """Reduce `5 + 3 = 8` to `8`. An inequality or a list stays whole."""
    is_list = len(split_outside_brackets(undecorated(formula), _BETWEEN_PARTS)) > 1
    if is_list or _RELATION.search(formula):
        return formula.strip()
    return split_outside_brackets(formula, _EQUALS)[-1][1].replace("&", "").strip()


def is_equation(text: str) -> bool:
    return len(split_outside_brackets(text, _EQUALS)) > 1 and not _RELATION.search(text)


def as_latex(text: str) -> str:
    """Respell what people type, such as `6 sqrt(3)`, and drop the unit of a plain number."""
    if (number := quantity(text)) and (number.unit or "\\" not in text):
        percent = r"\%" if number.is_percent else ""
        digits = re.fullmatch(r"[^\d-]*(-?\d*\.\d+)\D*", text)
        # A decimal stays one, so that math-verify takes 0.333333 for a third.
        return (
            digits[1] if digits and float(digits[1]) == float(number.value) else str(number.value)
        ) + percent
    text = re.sub(
        rf"(?<=[\d}})i]) (?!{FUNCTIONS}|inf)[a-z]{{2,}}(?: [a-z]+)*(?:\^\{{?\d\}}?)?$",
        _unless_variables,
        text,
    )
    for pattern, replacement in _AS_LATEX:
        text = re.sub(pattern, replacement, text)
    return text.replace("%", r"\%").strip()


def _unless_variables(unit: re.Match[str]) -> str:
    return unit[0] if re.fullmatch(r" [a-dxyz]{2,3}(?:\^.*)?", unit[0]) else ""


def _without_its_label(part: Part) -> Part:
    """Read the `radius 5` of `center (3, -2), radius 5`."""
    label = rf"^(?!{FUNCTIONS})[a-z]{{3,}}:? (?=[-\d(\\$])"
    return part._replace(spellings=tuple(re.sub(label, "", text) for text in part.spellings))


def _part(text: str) -> Part:
    exact, *rounded = (side.strip() for side in text.split("≈"))
    left = split_outside_brackets(exact, _EQUALS)[0][1].strip()
    is_named = (is_equation(exact) or bool(rounded)) and bool(_NAME.fullmatch(left))
    spellings = rounded if is_named and left == exact else [exact, *rounded]
    return Part(left if is_named else "", tuple(filter(None, spellings)))
