"""Finds the place where a response states its answer."""

import re
from typing import NamedTuple

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_MARKER = re.compile(
    r"""
    (?<!\#)\#{4}(?!\#)[ \t]*(?![ \t]|\d+[.):][ \t]+\S)(?=[-−$€£¥\\(]*\d|\S+[ \t]*$)  # not a heading
    | (?i:\banswer\b(?:[ ]to[ ][\w ]{1,40}?)?[*_ ]{0,4}(?:(?:is|would[ ]be|should[ ]be)\b|[:=]))
    | ^A:
    """,
    re.VERBOSE | re.MULTILINE,
)
_LEAD_IN = re.compile(r"[\s:*_]*")
_DISPLAY_MATH = re.compile(r"\\\[.{1,500}?\\\]|\$\$.{1,500}?\$\$", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|\n")


class Statement(NamedTuple):
    text: str
    is_boxed: bool


def after_thinking(response: str) -> str:
    """Return what follows the thinking block. A block that never closes leaves nothing."""
    return response.rpartition("</think>")[2].partition("<think>")[0]


def statements(text: str) -> list[Statement]:
    """Return the marked answers, most authoritative first: boxes, then markers, latest first."""
    marked = []
    for marker in list(_MARKER.finditer(text))[-20:]:
        rest = text[marker.end() :]
        rest = rest[_LEAD_IN.match(rest).end() :]  # type: ignore[union-attr]
        display = _DISPLAY_MATH.match(rest)
        marked.append(display[0] if display else _SENTENCE_END.split(rest, maxsplit=1)[0])
    found = [Statement(box.strip(), True) for box in reversed(_boxes(text))]
    found += [Statement(sentence.strip(), False) for sentence in reversed(marked)]
    return [statement for statement in found if statement.text]


def _boxes(text: str) -> list[str]:
    """Return the contents of each closed box, in one pass."""
    openings = {match.end() - 1 for match in _BOX.finditer(text)}
    contents, stack = [], []
    for brace in _BRACE.finditer(text) if openings else ():
        if brace[0] == "{":
            stack.append(brace.start())
        elif brace[0] == "}" and stack and (start := stack.pop()) in openings:
            contents.append(text[start + 1 : brace.start()])
    return contents
