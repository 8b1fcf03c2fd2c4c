"""Calibration texts: the lines of a plain file, or a column of any other file or dataset."""

from pathlib import Path

from pts.errors import PtsError, brief
from pts.ingest.entries import NOT_UTF8, Entry, bounded_lines, is_utf8, open_text
from pts.ingest.named_records import named_records, value_of
from pts.ingest.questions import QUERY_KEYS
from pts.ingest.sources import CSV_SUFFIXES, format_suffix, is_local_file

_TEXT_KEYS = ("text", "content", *QUERY_KEYS)
_WITH_COLUMNS = (*CSV_SUFFIXES, ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")


def read_texts(
    source: str, *, config: str | None = None, split: str = "train", text_key: str | None = None
) -> tuple[list[str], str | None]:
    """Return the texts that are not blank, and the column that they came from."""
    path, column = Path(source), None
    if is_local_file(source) and format_suffix(path) not in _WITH_COLUMNS:
        if text_key:
            raise PtsError(f"{source} is read as a text per line, so it has no column {text_key}")
        with open_text(path) as file:
            entries = [Entry(n, line) for n, line in enumerate(bounded_lines(file, path), start=1)]
    else:
        keys = (text_key,) if text_key else _TEXT_KEYS
        records = named_records(source, config, split, keys, noun="texts", may_have_totals=False)
        column = records.require(keys, "--text-key")
        entries = [Entry(e.line, value_of(e.value, column) or "") for e in records.entries.values()]
    for line, text, *_ in entries:
        if not isinstance(text, str):
            raise PtsError(f"{source}, line {line}: its {column} is {brief(text)}, not text")
        if not is_utf8(text):
            raise PtsError(f"{source}, line {line}: {NOT_UTF8}")
    return [text for entry in entries if (text := entry.value.strip())], column
