"""What every file reader yields, and how text files are opened."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pts.errors import PtsError, first_line
from pts.schema.values import to_json

MAX_RECORD_CHARS = 64 * 2**20
MAX_DEPTH = 100
NOT_UTF8 = "it is not UTF-8 text; save the file as UTF-8"


class Entry(NamedTuple):
    """One record of a file, or a stretch of text where one should have been."""

    line: int
    """Where it starts, from 1; the row number in a format without lines."""
    value: Any
    text: str | None = None
    problem: str | None = None

    @property
    def raw(self) -> str:
        if self.text is not None:
            return self.text
        try:
            return to_json(self.value)
        except TypeError:
            return repr(self.value)


@lru_cache(maxsize=4096)
def column_name(text: str) -> str:
    """Return the spelling under which a name is matched: `Final Answer` is `final_answer`."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text. Bytes that are not UTF-8 survive, for `is_utf8` to find line by line."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise PtsError(f"cannot read {path}: {cause}") from error


class Block(NamedTuple):
    """Whole lines of a file."""

    first_line: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.removesuffix("\n").split("\n"), start=self.first_line)


def bounded_blocks(file: TextIO, path: Path, size: int) -> Iterator[Block]:
    """Yield `size` characters at a time, and the rest of the last line."""
    number = 1
    while text := file.read(size):
        text += "" if text.endswith("\n") else file.readline(MAX_RECORD_CHARS + 1)
        last = text.rfind("\n", 0, -1) + 1
        _check_length(len(text) - last, path, number + (before := text.count("\n", 0, last)))
        yield Block(number, text)
        number += before + 1


def bounded_lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_RECORD_CHARS + 1), ""), start=1):
        _check_length(len(line), path, number)
        yield line


def _check_length(length: int, path: Path, line: int) -> None:
    if length > MAX_RECORD_CHARS:
        raise PtsError(
            f"{path}, line {line}: it is over {MAX_RECORD_CHARS // 2**20} MB, or never ends; "
            "write one record per line"
        )


def is_utf8(text: str) -> bool:
    if "\0" in text:
        return False
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
