"""Multiple-choice options that a dataset keeps apart from its questions."""

import ast
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from pts.errors import PtsError, brief

_LETTERS = string.ascii_uppercase


def options_of(record: Mapping[str, Any]) -> dict[str, str]:
    """Return options by their own labels, from a list, ARC's labelled list, or columns A, B, …

    The record's keys are in lower case.
    """
    value = record.get("choices") or record.get("options")
    if isinstance(value, str):
        value = _parsed(value)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = dict(zip(value.get("label") or _LETTERS, value["text"], strict=False))
    elif isinstance(value, list):
        value = dict(zip(_LETTERS, value, strict=False))
    elif value is None and str(record.get("answer")).strip().upper() in set(_LETTERS):
        for prefix in ("", "option_", "choice_"):
            cells = (record.get(prefix + letter) for letter in string.ascii_lowercase)
            value = value or dict(zip(_LETTERS, takewhile(_is_given, cells), strict=False))
    if not isinstance(value, dict) or len(value) < 2:
        return {}
    return {
        str(label): re.sub(rf"^\(?{re.escape(str(label))}(?:[):]|\.\s)\s*", "", str(text).strip())
        for label, text in value.items()
    }


def first_index(rows: Iterable[tuple[Any, Mapping[str, str]]]) -> int | None:
    """Return the number that names the first option, or None if the answers are not indices.

    It is decided for a whole source of (answer, options), as `2` can be an index or a text.
    """
    pairs = [(answer, options) for answer, options in rows if options and answer is not None]
    if not pairs or not all(str(answer).isdecimal() for answer, _ in pairs):
        return None
    could_be = {
        first: all(first <= int(answer) < len(options) + first for answer, options in pairs)
        for first in (0, 1)
    }
    are_labels = all(str(answer) in options for answer, options in pairs)
    are_texts = all(str(answer) in options.values() for answer, options in pairs)
    if are_labels or (are_texts and not any(could_be.values())):
        return None
    if are_texts and any(isinstance(answer, str) for answer, _ in pairs):
        return None
    return 0 if could_be[0] or not could_be[1] else 1


def multiple_choice(
    query: str, answers: Sequence[str], options: Mapping[str, str], first: int | None
) -> tuple[str, tuple[str, ...]]:
    """Return the question with its options below it, and its answers as letters."""
    by_letter = dict(zip(_LETTERS, options.values(), strict=False))
    meanings = {text: letter for letter, text in by_letter.items()}
    meanings |= {label.lower(): letter for label, letter in zip(options, by_letter, strict=False)}
    meanings |= dict(zip(options, by_letter, strict=False))
    if first is not None:
        meanings = {str(index): letter for index, letter in enumerate(by_letter, start=first)}
    for answer in answers:
        if answer not in meanings:
            raise PtsError(f"its answer {brief(answer)} is no option's letter, text or index")
    if not all(
        re.search(rf"\b{k}[).:]\s*{re.escape(text)}", query) for k, text in by_letter.items()
    ):
        query = "\n".join([query, *(f"{letter}. {text}" for letter, text in by_letter.items())])
    return query, tuple(meanings[answer] for answer in answers)


def _is_given(cell: Any) -> bool:
    return cell is not None


def _parsed(text: str) -> Any:
    """Read a list that a CSV cell holds, as JSON or pandas writes it."""
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        # numpy prints a list with no commas, which Python would read as one joined string.
        return ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", text.strip()))
    except (ValueError, SyntaxError, RecursionError, MemoryError) as error:
        raise PtsError(f"its options {brief(text)} are not a list") from error
