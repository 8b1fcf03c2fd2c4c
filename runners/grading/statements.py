"""Finds the place where a response states its answer."""

import re
from typing import NamedTuple

from pts.runners.prose import ends_sentence

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_MARKER = re.compile(
    r"""
    (?<!\#)\#{4}(?!\#)[ \t]*(?![ \t]|\d+[.):][ \t]+\S)(?=[-−$€£¥\\(]*\d|\S+[ \t]*$)  # no heading
    | (?i:\banswer\b(?:[ ]to[ ][\w ]{1,40}?)?[*_ ]{0,4}(?:is|would[ ]be|should[ ]be)\b)
    # With a colon it must open its clause, unlike "to check the answer:".
    | (?i:(?:^|(?<=[.!?,;{][ ])|(?<={)|\b(?=final[ ]))[\#*_"' \t]{0,8}
        (?:(?:the|my|our|so|final|correct)[ ]){0,3}answer[*_"' ]{0,4}[:=])
    | <answer>
    | ^A:(?=[ ]*[-−$€£¥]*\.?\d)
    """,
    re.VERBOSE | re.MULTILINE,
)
_LEAD_IN = re.compile(r"[\s:*_]*")
_DISPLAY_MATH = re.compile(r"\\\[.{1,500}?\\\]|\$\$.{1,500}?\$\$", re.DOTALL)
_STOP = re.compile(r"[.!?](?=\s|$)|\n|</answer>")
_NEXT_QUESTION = re.compile(r"\n[ \t]*(?:Q|Question|Problem)(?: \d+)?:")
_MOST_MARKERS = 20


class Statement(NamedTuple):
    text: str
    """A box's contents, or the sentence after a marker."""
    is_boxed: bool = False
    passage: str = ""
    """The paragraph after a marker; under a marker on a line of its own, all that follows."""


def answering_part(response: str) -> str:
    """Return what follows the thinking block, up to any next question that a base model invents.

    A thinking block that never closes leaves nothing.
    """
    text = response.rpartition("</think>")[2].partition("<think>")[0]
    before = _NEXT_QUESTION.split(text, maxsplit=1)[0]
    is_answered = before != text and (statements(before) or 0 < len(before.split()) <= 3)
    return before if is_answered and not before.rstrip().endswith(":") else text


def statements(text: str) -> list[Statement]:
    """Return the marked answers, most authoritative first: boxes, then markers, latest first."""
    found = [Statement(box.strip(), is_boxed=True) for box in reversed(_boxes(text))]
    for marker in reversed(list(_MARKER.finditer(text))[-_MOST_MARKERS:]):
        rest = text[marker.end() :]
        lead_in = "".join(_LEAD_IN.findall(rest[:200])[:1])
        rest = rest[len(lead_in) :]
        display = _DISPLAY_MATH.match(rest)
        sentence = display[0] if display else _first_sentence(rest, opens_line="\n" in lead_in)
        passage = rest if "\n" in lead_in else rest.partition("\n\n")[0]
        found.append(Statement(sentence.strip(), passage=passage))
    return [statement for statement in found if statement.text]


def _first_sentence(text: str, *, opens_line: bool) -> str:
    # Only at the start of a line does "1." or "B." open an item, and not end a sentence.
    padded = text if opens_line else f": {text}"
    for stop in _STOP.finditer(padded):
        if stop[0] not in ".!?" or ends_sentence(padded, stop.end()):
            return padded[len(padded) - len(text) : stop.start()].partition("\n")[0]
    return text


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
