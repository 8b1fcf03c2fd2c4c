"""Streams the rows of a CSV file as people and spreadsheets save it. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pts.errors import PtsError, brief
from pts.ingest.entries import (
    MAX_RECORD_CHARS,
    NOT_UTF8,
    Entry,
    bounded_lines,
    is_utf8,
    open_text,
)

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50


def column_name(text: str) -> str:
    """Return the spelling under which a header is matched: `Final Answer` is `final_answer`."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def plain_spelling(cell: str, delimiter: str) -> str:
    """Undo a spreadsheet's number format. Other text passes, and an ambiguous number is an error.

    A file with semicolons usually comes from a locale with decimal commas.
    """
    if re.fullmatch(r"[-−]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?", cell):
        cell = re.sub(r"[\s'’]", "", cell)
    if re.fullmatch(r"\(\d+([.,]\d+)?\)|\d[\d.,]*-", cell) and not re.fullmatch(
        r"\(\d+,\d+\)", cell
    ):
        raise PtsError(f"{cell} may be a negative number; write it with a leading minus, or bare")
    if delimiter != ";":
        if re.fullmatch(r"[-−]?\d+,\d{1,2}", cell):
            raise PtsError(
                f"{cell} may be one number or two; use a decimal point, or a space after the comma"
            )
        return cell
    if re.fullmatch(r"[-−]?[1-9]\d{0,2}[.,]\d{3}", cell):
        raise PtsError(
            f"in a file with semicolons, {cell} may have decimals or thousands; "
            "write it without the separator, or with a fourth decimal"
        )
    if re.fullmatch(
        r"[-−]?((\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+|\s?%)?|\d{1,3}(\.\d{3}){2,})", cell
    ):
        return cell.replace(".", "").replace(",", ".")
    return cell


class CsvFile:
    """The header is the widest of the first lines that `is_header` accepts, under any delimiter.

    If it accepts none, the first line with the most cells stands in, so that the caller can name
    the columns that the file does have.
    """

    def __init__(self, path: Path, is_header: Callable[[Sequence[str]], bool]) -> None:
        self.path = path
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
        with open_text(path) as file:
            lines = list(islice(bounded_lines(file, path), _HEADER_WITHIN_LINES))
        if not all(is_utf8(line) for line in lines):
            raise PtsError(f"cannot read {path}: {NOT_UTF8}")
        candidates = [
            (index, delimiter, [cell.strip() for cell in _cells(line, delimiter)])
            for index, line in enumerate(lines)
            for delimiter in _DELIMITERS
        ]
        accepted = [c for c in candidates if is_header([column_name(cell) for cell in c[2]])]
        filled = [c for c in candidates if any(c[2])]
        self._header_index, self.delimiter, self.header = max(
            accepted or [c for c in filled if c[0] == filled[0][0]],
            key=lambda candidate: sum(map(bool, candidate[2])),
            default=(0, ",", []),
        )
        repeated = [n for n, count in Counter(self.header).items() if n and count > 1]
        if repeated:
            raise PtsError(f"{path} has two columns named {brief(repeated[0])}; rename one")

    def __iter__(self) -> Iterator[Entry]:
        skipped = self._header_index + 1
        with open_text(self.path) as file:
            lines = islice(bounded_lines(file, self.path), skipped, None)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            line = skipped + 1
            try:
                for cells in reader:
                    stripped = [cell.strip() for cell in cells]
                    if any(stripped) and stripped != self.header:
                        yield self._entry(line, cells)
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                raise PtsError(
                    f"{self.path}, line {line}: a quoted cell does not end properly ({error}); "
                    "double any quotation mark inside it"
                ) from error

    def _entry(self, line: int, cells: list[str]) -> Entry:
        text = self.delimiter.join(cells)
        named = [index for index, name in enumerate(self.header) if name]
        if not is_utf8(text):
            return Entry(line, None, text, NOT_UTF8)
        if len(cells) <= named[-1] or any(cell.strip() for cell in cells[named[-1] + 1 :]):
            problem = (
                f"it has {len(cells)} cells and the header has {named[-1] + 1}; check its quotes, "
                f"and quote any cell that holds {self.delimiter!r}"
            )
            return Entry(line, None, text, problem)
        return Entry(line, {self.header[i]: cells[i].strip() or None for i in named}, text)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
