"""Prints text that came from a model or a file, so that it cannot drive the terminal."""

import logging
import sys

LOG = logging.getLogger("pts")
"""Its level, which --log-level sets, decides how much is said."""


def printable(text: str) -> str:
    """Spell out control characters, line breaks included."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(message: str) -> None:
    """Write to stderr, which carries all that is not data."""
    print("\n".join(printable(line) for line in message.split("\n")), file=sys.stderr, flush=True)


def note(message: str) -> None:
    if LOG.isEnabledFor(logging.INFO):
        say(message)


def shorten(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "…" + text[1 - width :] if keep_end else text[: width - 1] + "…"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
