"""Splits text into sentences without changing a character of it."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from pts.runners.thinking import CLOSES, OPENS

_END = re.compile(rf"""[.!?]["'”’)\]*]{{0,4}}(?=\s)|[。！？]|{CLOSES}|\n|(?={OPENS})""")
_TRAILER = re.compile(rf"(?:\s*(?:{CLOSES}|\\\]))?(?:\s*\n)?")
_CONTENT = re.compile(rf"{CLOSES}|{OPENS}|([^\W_])")
_NOT_AN_END = re.compile(
    r"""(?:
        \b(?:Mrs?|Ms|Dr|Prof|St|Mt|Jr|vs|approx|e\.g|i\.e|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.
        | \n[ \t\#*]*(?:(?:Step[ ])?\d{1,2}|[A-Z])\.      # an item of a list
        | (?:\b[A-Z]\.[ ]?|\b(?!Option|Choice|Answer)[A-Z][a-z]+[ ])[A-Z]\.   # an initial
    )$""",
    re.VERBOSE,
)
_GOES_ON = re.compile(r"(?<=\b[A-Z]\.) [A-Z]\.|(?<=[\d)]!) (?:[-+=*/×\\]|is\b)")
_LOOKBACK = 32


def first_sentence(text: str) -> str:
    return next((text[:next_start] for _, next_start in sentence_breaks(text)), text)


def split_sentences(text: str) -> list[str]:
    cuts = [0, *(next_start for _, next_start in sentence_breaks(text)), len(text)]
    return [piece for start, end in pairwise(cuts) if (piece := text[start:end].strip())]


def sentence_breaks(text: str) -> Iterator[tuple[int, int]]:
    """Yield where a sentence's words end and where the next sentence begins.

    Line breaks stay with the sentence before them, and a space with the one after, as tokenizers
    have it. A piece with no letter or digit joins its neighbour.
    """
    content = [match.start() for match in _CONTENT.finditer(text) if match[1]]
    start = 0
    for match in _END.finditer(text):
        following = bisect_left(content, start)
        if following == len(content) or content[following] >= match.start():
            continue
        if match[0].startswith((".", "!")) and not _ends_sentence(text, match.start() + 1):
            continue
        start = _TRAILER.match(text, match.end()).end()  # type: ignore[union-attr]
        if start <= content[-1]:
            yield match.start() if match[0] == "\n" else match.end(), start


def _ends_sentence(text: str, end: int) -> bool:
    """Say whether the `.`, `!` or `?` just before `text[end]` closes a sentence."""
    before = ("\n" if end <= _LOOKBACK else "") + text[max(0, end - _LOOKBACK) : end]
    return not _NOT_AN_END.search(before) and not _GOES_ON.match(text, end)
