"""The letters of multiple-choice options: in a question's text, and in an answer."""

import re
import string
from collections.abc import Iterable, Mapping
from itertools import product

LABELS = [*string.ascii_uppercase, *map("".join, product(string.ascii_uppercase, repeat=2))]
"""As a spreadsheet names its columns: A to Z, and then AA to ZZ."""

_LABEL = (
    r"(?:\\(?:text|textbf|mathrm)\{ ?)?(?:\*\*)?[(\[]?"
    r"([A-Z]{1,2}|[a-z])"
    r"(?: ?\)|[\]:]|\.(?![A-Za-z]\.))(?:\\? ?\}|\*\*)?"
)
_AT_A_LINES_START = re.compile(rf"^[ \t$*-]*(?:Option )?{_LABEL}", re.MULTILINE)
_ANYWHERE = re.compile(rf"(?:(?<![\w.'(])|(?<=\\qquad)){_LABEL}")
_MOST_RUNS = 20
_TRAILING = re.compile(r"(?:[\s,;|]|\\q?quad|\bor\b)+$")


def listed_options(text: str) -> dict[str, str]:
    """Return the options that a text lists, a line each or run together, as in `A) 5 B) 6`.

    Of several lists, as in a few-shot prompt, it is the last.
    """
    by_line, inline = (_longest_run(p.finditer(text)) for p in (_AT_A_LINES_START, _ANYWHERE))
    # Two options to a line are still one list.
    run = inline if not by_line or (inline and inline[0].end() == by_line[0].end()) else by_line
    run = max(by_line, run, key=len)
    ends = [*(match.start() for match in run[1:]), None] if run else []
    options = {}
    for label, match, end in zip(LABELS, run, ends, strict=False):
        own = text[match.end() : end].strip()
        options[label] = _TRAILING.sub("", own if end else own.partition("\n")[0])
    return options


def numbered_options(text: str) -> dict[str, str]:
    """Return the lines `1. …`, `2. …` that end a text which asks for one of them."""
    asked, *lines = re.split(
        r"\n[ \t]*\(?(\d\d?)[.)][ \t]+", text.rstrip().removesuffix("\nAnswer:")
    )
    options = dict(zip(lines[::2], map(str.strip, lines[1::2]), strict=True))
    is_list = list(options) == [str(n + 1) for n in range(len(options))] and len(options) > 1
    is_choice = "Options:" in asked or not re.search(r"(?i)how (?:many|much)|\d", asked)
    return options if is_list and is_choice and not re.search(r"[?\n]", "".join(lines)) else {}


def labels_named(answer: str, options: Mapping[str, str]) -> frozenset[str]:
    """Read `B`, `(b)`, `B. Mars`, `Mars`, `AC` or `A and C`. Anything else names none."""
    bare = re.sub(r"(?i)^(?:option|choice) ", "", answer.strip()).strip("()[].: ")
    if bare in options:
        return frozenset([bare])
    for fold in (str.strip, _folded):
        if by_text := [k for k, text in options.items() if text and fold(text) == fold(answer)]:
            return frozenset(by_text[:1])
    opening = re.match(r"\(?([A-Za-z]{1,2})[).:]\s*(.+)", answer.strip(), re.DOTALL)
    if opening and _folded(options.get(opening[1].upper(), "")) == _folded(opening[2]):
        return frozenset([opening[1].upper()])
    letters = [part.upper() for part in re.split(r"(?:\band\b|[\s,;&|'\"()\[\]])+", bare) if part]
    if len(letters) == 1 and letters[0] not in options and bare.isupper():
        letters = list(bare) if list(bare) == sorted(set(bare)) else []
    return frozenset(letters) if set(letters) <= options.keys() else frozenset()


def _longest_run(matches: Iterable[re.Match[str]]) -> list[re.Match[str]]:
    """Return the labels that count up from A. Of runs on lines of their own, the last is taken."""
    runs: list[list[re.Match[str]]] = []
    for match in matches:
        if match[1].upper() == LABELS[0]:
            runs = [*runs[-_MOST_RUNS:], [match]]
            continue
        for run in reversed(runs):
            is_next = LABELS[len(run) : len(run) + 1] == [match[1].upper()]
            if is_next and match[1].isupper() == run[0][1].isupper():
                run.append(match)
                break
    runs = [run for run in reversed(runs) if len(run) > 1]
    return max(runs, key=lambda run: run[0].re is _ANYWHERE and len(run), default=[])


def _folded(text: str) -> str:
    return " ".join(text.casefold().replace("$", "").split()).removesuffix(".")
