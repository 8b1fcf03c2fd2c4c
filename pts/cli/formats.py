"""Prints query results as a table, CSV or JSON."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from itertools import islice
from typing import Any

from rich.cells import cell_len

from pts.cli.terminal import say
from pts.text import cell_text, count_of, json_text, printable, value_text

_TABLE_ROWS = 1000
# A spreadsheet runs a cell that opens like this, unless it is one sign or a plain number.
_FORMULA = re.compile(r"\s*(?![-+]?[\d.]+\s*$)[-=+@](?!\s*$)")
_SPLITTERS = "\r\n\t;"

Rows = Iterable[Sequence[Any]]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def print_rows(names: Sequence[str], rows: Rows, form: Format, *, exact: bool = False) -> None:
    if form is Format.TABLE:
        _print_table(names, rows, exact)
    elif form is Format.CSV:
        _print_csv(names, rows, exact)
    else:
        _print_json(names, rows)


def _print_table(names: Sequence[str], rows: Rows, exact: bool) -> None:
    rows = iter(rows)
    shown = list(islice(rows, None if exact else _TABLE_ROWS))
    header = [printable(name) for name in names]
    cells = [[cell_text(value, exact=exact) for value in row] for row in shown]
    widths = [max(map(cell_len, column)) for column in zip(header, *cells, strict=True)]
    numeric = [
        any(type(row[i]) in (int, float, Decimal) for row in shown) for i in range(len(names))
    ]
    for line in (header, ["-" * width for width in widths], *cells):
        padded = [
            " " * (width - cell_len(text)) + text
            if right
            else text + " " * (width - cell_len(text))
            for text, width, right in zip(line, widths, numeric, strict=True)
        ]
        print("  ".join(padded).rstrip())
    if next(rows, None) is not None:
        say(f"These are the first {_TABLE_ROWS:,} rows; --exact, csv and json give them all.")


class _Lines:
    """`csv` quotes a cell that holds any character of its line terminator, so it is given all of
    those at which a spreadsheet may split, and each row is then ended as usual."""

    def write(self, row: str) -> None:
        print(row.removesuffix(_SPLITTERS))


def _print_csv(names: Sequence[str], rows: Rows, exact: bool) -> None:
    guarded = 0

    def cell(value: Any) -> str:
        nonlocal guarded
        text = "" if value is None else value_text(value)
        if not exact and isinstance(value, str) and _FORMULA.match(value):
            guarded += 1
            text = f"'{text}"
        return printable(text) if to_terminal else text

    to_terminal = sys.stdout.isatty()
    writer = csv.writer(_Lines(), lineterminator=_SPLITTERS)
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)
    if guarded:
        say(
            f"{count_of(guarded, 'cell')} that a spreadsheet would run got a leading '. "
            "For the text as it is, add --exact or use --format json."
        )


def _print_json(names: Sequence[str], rows: Rows) -> None:
    keys: list[str] = []
    for name in names:
        keys.append(
            next(k for n in range(len(names)) if (k := f"{name}_{n}" if n else name) not in keys)
        )
    opening = "["
    for row in rows:
        print(opening + json_text(dict(zip(keys, row, strict=True))), end="")
        opening = ",\n"
    print("[]" if opening == "[" else "]")
