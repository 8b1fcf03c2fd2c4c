"""One spelling for the signs and markup that replies and gold answers are written in."""

import re
import unicodedata
from collections.abc import Iterator

OPEN, CLOSE = "⟦", "⟧"
"""Stand for every pair of LaTeX delimiters, so that a `$` that remains is money."""

_MATH = re.compile(
    r"""\\\((.{1,2000}?)\\\) | \\\[(.{1,2000}?)\\\] | \$\$(.{1,2000}?)\$\$
    | (?<![\\A-Za-z\d])\$((?![\s$])(?:\\\$|[^$\n]){1,500}?)(?<![\s=\\(*/+-])\$(?!\d)
    | (?<![\\A-Za-z\d])\$[ ]((?:\\\$|[^$\n]){1,500}?)[ ]\$(?![ ]?\d)""",
    re.VERBOSE | re.DOTALL,
)
_SIGNS = str.maketrans(
    {
        **dict.fromkeys("−‐‑", "-"),
        **dict.fromkeys("’‘", "'"),
        **dict.fromkeys("“”«»「」", '"'),
        **{"×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": "/", "⁄": "/", "、": ", "},
        **{"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "∪": r"\cup ", "∅": r"\emptyset "},
        **{"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "，": ", ", "：": ": "},
    }
)
_BEFORE_NFKC = (
    (r"(?<=\d)[\xa0\u202f\u2009](?=\d{3}(?!\d))", ""),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),
    (r"[⁻⁰¹²³⁴-⁹]+", r"^{\g<0>}"),
    (r"(?<=(?<![A-Za-z])\d)[₀-₉]+", r"_{\g<0>}"),
    (r"(?<![\w)])–(?=[$€£]?\d)", "-"),
    (r"√ ?(?:(\d+|[a-z])|\(([^()]*)\))", r"\\sqrt{\1\2}"),
)
_LATEX = (
    (r"(?<=\d)(?:\{,\}|,?\\[,!]) ?(?=\d{3}(?!\d))", ","),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"\{([:.])\}", r"\1"),
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!", ""),
    (r"(?<!\\)\\(?:[,;: ]|q?quad\b)", " "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\([$%])", r"\1"),
    (r"\^ ?\{? ?\\circ(?: ?\})?|\\degree\b", "°"),
    (r"\\approx\b", "≈"),
)
_WRAPPED = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt)?|math(?:bf|rm|it|sf)|mbox|bm|boldsymbol) ?\{([^{}]*)\}"
)
_DECORATION = re.compile(rf"[{OPEN}{CLOSE}`]|(?<![\w)])\*+(?=\S)|\*\*|(?<=\S)\*+(?![\w(])|__")
_BRACKET = re.compile(r"[(\[{]|[)\]}]")


def tidy(text: str) -> str:
    """Respell signs and LaTeX's spacing, and drop GSM8K's calculator notes and what is struck."""
    text = re.sub(r"<<[^<>=\n]*=[^<>\n]*>>|~~[^~\n]+~~", "", text.replace("\r\n", "\n"))
    if not text.isascii():
        for pattern, replacement in _BEFORE_NFKC:
            text = re.sub(pattern, replacement, text)
        text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
        text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = _MATH.sub(lambda m: OPEN + " ".join(m[m.lastindex or 0].split()) + CLOSE, text)
    for pattern, replacement in _LATEX if "\\" in text or "{" in text else ():
        text = re.sub(pattern, replacement, text)
    return text


def undecorated(text: str) -> str:
    """Drop Markdown's and LaTeX's emphasis, and the delimiters of formulas."""
    for _ in range(2):
        text = _WRAPPED.sub(r" \1", text)
    return re.sub(r"[ \t]+", " ", _DECORATION.sub("", text)).strip()


def bracketed(text: str) -> Iterator[tuple[int, int]]:
    """Yield each pair of brackets as a range, inner ones first. `[1, 2)` is a pair."""
    opened = []
    for bracket in _BRACKET.finditer(text):
        if bracket[0] in "([{":
            opened.append(bracket.start())
        elif opened:
            yield opened.pop(), bracket.end()


def split_outside_brackets(text: str, separator: re.Pattern[str]) -> list[tuple[int, str]]:
    """Return each piece, with where it starts."""
    inside = bytearray(len(text) + 1)
    for start, end in bracketed(text):
        inside[start + 1 : end] = b"\1" * (end - start - 1)
    pieces, start = [], 0
    for cut in separator.finditer(text):
        if not inside[cut.start()]:
            pieces.append((start, text[start : cut.start()]))
            start = cut.end()
    return [*pieces, (start, text[start:])]
