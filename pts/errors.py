"""The one exception for failures that a user can mend."""

from typing import Any


class PtsError(ValueError):
    """An expected failure. Its message names the cause and the way out."""


def first_line(error: BaseException) -> str:
    """Shorten another library's exception to a clause that fits in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def brief(value: Any, width: int = 60) -> str:
    """Quote a user's value for a message, cut to `width` characters."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 1] + "…"
