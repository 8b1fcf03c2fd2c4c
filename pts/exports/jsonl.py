"""Writes JSONL as codelion/pts does: Python's default separators, and ASCII escapes."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pts.schema.records import Reject
from pts.schema.values import to_json
from pts.store.files import replace_file


def write_jsonl(path: Path, records: Iterable[Mapping[str, Any]]) -> int:
    """Replace `path` with `records`, whole or not at all, and return their number."""
    count = 0
    with replace_file(path) as file:
        for record in records:
            file.write(to_json(record, ascii_only=True) + "\n")
            count += 1
    return count


def write_rejects(beside: Path, rejects: Sequence[Reject]) -> Path:
    """Keep the records that an output file could not hold in a file next to it."""
    path = beside.with_name(f"{beside.name}.rejects.jsonl")
    write_jsonl(
        path, ({"file": r.file, "line": r.line, "reason": r.reason, "raw": r.raw} for r in rejects)
    )
    return path
