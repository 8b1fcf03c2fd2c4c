"""Makes values, and text that came from a model or a file, fit to show."""

import json
import math
import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

_CELL_WIDTH = 80


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out control characters, so that they cannot drive a terminal or reorder a page."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or (keep_lines and c == "\n") else c.encode("unicode_escape").decode()
        for c in text
    )


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "…" + text[1 - width :] if keep_end else text[: width - 1] + "…"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def fenced(text: str, language: str = "text") -> str:
    """Return a Markdown code block that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def cell_text(value: Any, *, exact: bool = False) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float) and not exact and abs(value) < 1e6:
        return f"{value:.6g}"
    if isinstance(value, datetime) and not exact:
        return value.isoformat(" ", "seconds")
    text = value_text(value)
    # Quotes show the space that makes " 7" another token than "7".
    if isinstance(value, str) and (value != value.strip() or value in ("", "NULL")):
        text = f'"{text}"'
    return printable(text) if exact else shorten(printable(text[: _CELL_WIDTH + 1]), _CELL_WIDTH)


def json_text(value: Any, **options: Any) -> str:
    return json.dumps(_plain(value), **options)


def value_text(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return json_text(value, ensure_ascii=False)
    return str(value)


def _plain(value: Any) -> Any:
    """Return a value that JSON can hold. It has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)
