"""Tells the punctuation that ends a sentence from that which only looks as if it does."""

import re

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


def ends_sentence(text: str, end: int) -> bool:
    """Say whether the `.`, `!` or `?` just before `text[end]` closes a sentence."""
    before = ("\n" if end <= _LOOKBACK else "") + text[max(0, end - _LOOKBACK) : end]
    return not _NOT_AN_END.search(before) and not _GOES_ON.match(text, end)
