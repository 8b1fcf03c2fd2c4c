"""The rows of a CSV file, under the header that a reader expects. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from pts.errors import PtsError, brief
from pts.ingest.entries import (
    MAX_RECORD_CHARS,
    NOT_UTF8,
    Entry,
    bounded_lines,
    column_name,
    is_utf8,
    open_text,
)

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class CsvFile:
    """The header is the first line with two of the `expected` names, or else the first with one.

    A title has fewer, and a row that happens to hold such a name comes later. If no line has any,
    the first stands in, so that the caller can name the columns that the file does have.
    """

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        self.path = path
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
        with open_text(path) as file:
            lines = list(islice(bounded_lines(file, path), _HEADER_WITHIN_LINES))
        if not all(is_utf8(line) for line in lines):
            raise PtsError(f"cannot read {path}: {NOT_UTF8}")

        def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, ...]:
            known = len(set(map(column_name, candidate[2])).intersection(expected))
            width = sum(map(bool, candidate[2]))
            return min(known, 2), min(width, 1 + bool(known)), -candidate[0], width

        candidates = [
            (index, delimiter, [cell.strip() for cell in cells])
            for index, line in enumerate(lines)
            for delimiter in _DELIMITERS
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        ]
        self._above, self.delimiter, self.header = max(candidates, key=rank, default=(0, ",", []))
        for name, count in Counter(filter(None, self.header)).items():
            if count > 1:
                raise PtsError(f"{path} has two columns named {brief(name)}; rename one")

    def __iter__(self) -> Iterator[Entry]:
        first = line = self._above + 2
        with open_text(self.path) as file:
            lines = islice(bounded_lines(file, self.path), first - 1, None)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    stripped = [cell.strip() for cell in cells]
                    if any(stripped) and stripped != self.header:
                        yield self._entry(line, stripped, self.delimiter.join(cells))
                    line = first + reader.line_num
            except csv.Error as error:
                raise PtsError(
                    f"{self.path}, line {line}: a quoted cell does not end properly ({error}); "
                    "double any quotation mark inside it"
                ) from error

    def _entry(self, line: int, cells: list[str], text: str) -> Entry:
        width = max((n for n, name in enumerate(self.header, start=1) if name), default=0)
        if not is_utf8(text):
            return Entry(line, None, text, NOT_UTF8)
        if len(cells) < width or any(cells[width:]):
            problem = (
                f"it has {len(cells)} cells and the header has {width}; check its quotes, "
                f"and quote any cell that holds {self.delimiter!r}"
            )
            return Entry(line, None, text, problem)
        return Entry(
            line, {k: v or None for k, v in zip(self.header, cells, strict=False) if k}, text
        )
