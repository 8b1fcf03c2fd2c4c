"""The records of a JSON file, each with its line and its text, so that a bad one can be kept."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jiter
import numpy as np

from pts.errors import PtsError, brief
from pts.ingest.entries import MAX_DEPTH, NOT_UTF8, Block, Entry, bounded_blocks, is_utf8, open_text

MAX_DOCUMENT_CHARS = 2**30
_BLOCK_CHARS = 2**18

# An array of records, or a first object that goes on in the next line.
_OPENS_A_DOCUMENT = re.compile(r'\s*(?:\[\s*[{\]]|\{(?:[^\n]*[,{\[])?[ \t]*\n(?:\s*"|[ \t]+\{))')
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_BETWEEN_ELEMENTS = re.compile(r"[\s,\ufeff\[\]]*")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def read_json(path: Path) -> Iterator[Entry]:
    """Stream a record per line. An array, or pretty-printed objects, are read whole."""
    with open_json(path, _BLOCK_CHARS) as (blocks, entries):
        yield from entries
        for block in blocks:
            for (number, line), value in zip(block.lines(), plain_objects(block.text), strict=True):
                yield from [Entry(number, value, line)] if value else line_entries([(number, line)])


@contextmanager
def open_json(path: Path, size: int) -> Iterator[tuple[Iterator[Block], Iterator[Entry]]]:
    """Yield a file's blocks of about `size` if each line is a record, or else its records."""
    with open_text(path) as file:
        is_document = _OPENS_A_DOCUMENT.match(file.read(2**20))
        file.seek(0)
        if is_document:
            yield iter(()), _document(file.read(MAX_DOCUMENT_CHARS + 1), path)
        else:
            yield bounded_blocks(file, path, size), iter(())


def _document(text: str, path: Path) -> Iterator[Entry]:
    if len(text) > MAX_DOCUMENT_CHARS:
        raise PtsError(f"{path} is one JSON document of over 1 GB; write one record per line")
    entries = _entries(text, 1, _BETWEEN_ELEMENTS)
    is_sound = True
    for entry in entries:
        is_sound = not entry.problem
        yield entry
    if is_sound and text.lstrip()[0] == "[" and not text.rstrip().endswith("]"):
        yield Entry(text.count("\n") + 1, None, "", "the array is cut short")


def read_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    entry = next(read_json(path), Entry(1, None, problem="it is empty"))
    if not isinstance(entry.value, dict):
        raise PtsError(f"cannot read {path}: {entry.problem or 'it is not a JSON object'}")
    return entry.value


def line_entries(lines: Iterable[tuple[int, str]]) -> Iterator[Entry]:
    """Parse numbered lines. One that holds a single record, or a bad one, is kept as it stands."""
    for number, line in lines:
        entries = list(_entries(line, number, _BETWEEN_RECORDS))
        if len(entries) == 1 or any(entry.problem for entry in entries):
            entries = [max(entries, key=lambda e: bool(e.problem))._replace(text=line.rstrip("\n"))]
        yield from entries


def plain_objects(lines: str) -> list[dict[str, Any] | None]:
    """Parse many lines quickly. Any that is not one object in strict JSON gives None."""
    encoded = lines.encode("utf-8", "surrogatepass").removesuffix(b"\n")
    texts = encoded.split(b"\n")
    try:
        values = list(map(_STRICT, texts))
    except ValueError:
        values = list(map(_strict_or_none, texts))
    objects = [value if type(value) is dict else None for value in values]
    brackets = np.flatnonzero(np.frombuffer(encoded, np.uint8) | 32 == ord("{"))  # and "["
    counts = brackets.searchsorted(np.cumsum(np.fromiter(map(len, texts), np.int64) + 1))
    for row in np.flatnonzero(np.diff(counts, prepend=0) >= MAX_DEPTH):
        if objects[row] and _problem_in(objects[row], texts[row].decode()):
            objects[row] = None
    return objects


_STRICT = partial(jiter.from_json, allow_inf_nan=False, catch_duplicate_keys=True)


def _strict_or_none(text: bytes) -> Any:
    try:
        return _STRICT(text)
    except ValueError:
        return None


def _entries(text: str, line: int, between: re.Pattern[str]) -> Iterator[Entry]:
    """Nothing marks the end of a record that is not JSON, so all that follows is one entry."""
    start = end = 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            yield Entry(line, None, text[start:], _reason(error, text[start:]))
            return
        raw = text[start:end]
        problem = _problem_in(value, raw)
        yield Entry(line, None if problem else value, raw, problem)


class _Contradictory(dict[str, Any]):
    """An object that gives `key` two values."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    for key, value in pairs if len(record) < len(pairs) else ():
        if record[key] != value:
            record = _Contradictory(record)
            record.key = key
            break
    return record


# Not strict, so that a tab typed inside a string is a tab.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def _problem_in(value: Any, raw: str) -> str | None:
    if not is_utf8(raw):
        return NOT_UTF8
    if type(value) is dict and raw.count("{") == 1 and raw.count("[") < MAX_DEPTH:
        return None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        for item in level:
            if isinstance(item, _Contradictory):
                return f"it has two different values for {brief(item.key)}"
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [v for values in inner for v in values if isinstance(v, dict | list)]):
            return None
    return _TOO_DEEP


def _reason(error: Exception, text: str) -> str:
    if not is_utf8(text):
        return NOT_UTF8
    if not isinstance(error, json.JSONDecodeError):
        return _TOO_DEEP if isinstance(error, RecursionError) else str(error)[:100]
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "the JSON is cut short"
    return f"it is not valid JSON ({error.msg} at column {error.colno})"
