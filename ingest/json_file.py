"""Streams the records of JSONL, of pretty-printed objects one after another, and of JSON arrays."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pts.errors import PtsError, brief
from pts.ingest.entries import (
    MAX_DEPTH,
    MAX_RECORD_CHARS,
    NOT_UTF8,
    Entry,
    bounded_lines,
    is_utf8,
    open_text,
    too_large,
)

_CHUNK_CHARS = 2**20
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class _RepeatedKeyError(ValueError):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise _RepeatedKeyError(f"it has two different values for {brief(key)}")
    return record


# Not strict, so that a tab typed inside a string is a tab.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_unique_keys)
_SKIPPER = json.JSONDecoder(strict=False)


class Slab(NamedTuple):
    """Whole records from a file of lines, which can be parsed apart from the rest."""

    path: Path
    first_line: int
    lines: list[str]

    def entries(self) -> Iterator[Entry]:
        return _line_entries(self.lines, self.path, self.first_line)


def read_json(path: Path) -> Iterator[Entry]:
    with open_text(path) as file:
        if _holds_array(file):
            yield from _array_entries(file, path)
        else:
            yield from _line_entries(bounded_lines(file, path), path, 1)


def read_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    entry = next(read_json(path), Entry(1, None, problem="it is empty"))
    if not isinstance(entry.value, dict):
        raise PtsError(f"cannot read {path}: {entry.problem or 'it is not a JSON object'}")
    return entry.value


def is_array(path: Path) -> bool:
    with open_text(path) as file:
        return _holds_array(file)


def read_slabs(path: Path, *, records: int, characters: int) -> Iterator[Slab]:
    """Cut a file of lines where a record starts, after about this many records or characters."""
    with open_text(path) as file:
        slab, count, size = Slab(path, 1, []), 0, 0
        for line in bounded_lines(file, path):
            # An indented record is no place to cut, unless no better one has come for too long.
            if line.startswith("{") or size > characters + MAX_RECORD_CHARS:
                if count >= records or size >= characters:
                    yield slab
                    slab, count, size = Slab(path, slab.first_line + len(slab.lines), []), 0, 0
                count += 1
            slab.lines.append(line)
            size += len(line)
        yield slab


def _holds_array(file: TextIO) -> bool:
    opening = file.read(_CHUNK_CHARS)
    file.seek(0)
    return bool(re.match(r"\s*\[\s*[{\]]", opening))


def _line_entries(lines: Iterable[str], path: Path, first_line: int) -> Iterator[Entry]:
    """Read a record per line. One left open takes the lines up to the next `{` in column 1."""
    block: list[str] = []
    start = size = 0
    for number, line in enumerate(lines, start=first_line):
        if block and not line.startswith(("{", "\ufeff")):
            block.append(line)
            size += len(line)
            if size > MAX_RECORD_CHARS:
                raise too_large(path)
            continue
        if block:
            yield from _block_entries(start, block)
            block = []
        entries = _parse(number, line)
        if entries and entries[0].problem and line.lstrip().startswith("{"):
            block, start, size = [line], number, len(line)
        else:
            yield from entries
    if block:
        yield from _block_entries(start, block)


def _block_entries(start: int, lines: list[str]) -> Iterator[Entry]:
    entries = _parse(start, "".join(lines))
    if entries[0].problem and lines[0].strip() != "{":
        entries = [entry for n, line in enumerate(lines, start) for entry in _parse(n, line)]
    yield from entries


def _parse(line: int, text: str) -> list[Entry]:
    """Parse the values in `text`. If any fails, all of `text` is one unusable entry."""
    text = text.removesuffix("\n")
    if not is_utf8(text):
        return [Entry(line, None, text, NOT_UTF8)]
    entries = []
    position = _skip(text, 0)
    try:
        while position < len(text):
            value, end = _DECODER.raw_decode(text, position)
            raw = text[position:end]
            if _is_too_deep(value, raw):
                return [Entry(line, None, text, _TOO_DEEP)]
            entries.append(Entry(line, value, raw))
            position = _skip(text, end)
    except (ValueError, RecursionError) as error:
        return [Entry(line, None, text, _reason(error))]
    if len(entries) == 1:
        return [Entry(line, entries[0].value, text)]
    return entries


def _array_entries(file: TextIO, path: Path) -> Iterator[Entry]:
    text, position, line, is_open = "", 0, 1, False
    at_end = False
    while True:
        start = _skip(text, position)
        line += text.count("\n", position, start)
        position = start
        head = text[start : start + 1]
        if head == ("]" if is_open else "["):
            is_open, position = not is_open, start + 1
            continue
        try:
            _, position = _SKIPPER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            if at_end:
                # Nothing marks where the next element starts, so the rest is one entry.
                if head or is_open:
                    reason = _reason(error) if head else "the array is cut short"
                    yield Entry(line, None, text[start:], reason)
                return
            if len(text) - start > MAX_RECORD_CHARS:
                raise too_large(path) from error
            more = file.read(max(_CHUNK_CHARS, len(text) - start))
            text, position, at_end = text[start:] + more, 0, not more
            continue
        yield from _parse(line, text[start:position])
        line += text.count("\n", start, position)


def _skip(text: str, position: int) -> int:
    match = _BETWEEN_RECORDS.match(text, position)
    return match.end() if match else position


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return str(error)[:100]
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON is cut short"
    return f"it is not valid JSON ({error.msg} at column {error.colno})"


def _is_too_deep(value: Any, text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
            if isinstance(item, dict | list)
        ]
        if not level:
            return False
    return True
