"""A whole file or dataset of records with named columns, as people save them."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.csv_file import CsvFile
from pts.ingest.entries import Entry, column_name
from pts.ingest.sources import CSV_SUFFIXES, format_suffix, is_local_file, read_source

Record = dict[str, Any]

_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-?)?totals?|sum|average|mean|summe|gesamt)(?: \(\d+\))?:?"
)
# numpy prints a list with no commas, which Python would read as one joined string.
_ITEM = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\d.}])(\s+(?=['"\d{-]))?""")


@dataclass(frozen=True)
class NamedRecords:
    name: str
    entries: dict[int, Entry]
    """Those that hold anything, by their index among all of the source's records."""
    delimiter: str | None
    """Of a CSV file."""
    totals: Sequence[int]
    """The lines that were left out because they sum up the others."""

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for entry in self.entries.values() for key in entry.value))

    def values(self, column: str | None) -> list[Any]:
        return [value_of(entry.value, column) for entry in self.entries.values()]

    def find(self, keys: Sequence[str]) -> str | None:
        """Return the first of these columns that holds any value, as the source spells it."""
        for key in keys:
            if any(is_filled(value_of(entry.value, key)) for entry in self.entries.values()):
                own = [c for c in self.columns if column_name(c) == column_name(key)]
                return key if key in own or not own else own[0]
        return None

    def require(self, keys: Sequence[str], flag: str) -> str:
        if found := self.find(keys):
            return found
        raise PtsError(
            f"{self.name} has no column {' or '.join(keys)} that holds values; its columns are "
            f"{brief(self.columns, 200)}. Name the right one with {flag}"
            + ", or add a header row"
            * bool(self.delimiter)
        )


def read_named_records(
    name: str, config: str | None, split: str, keys: Sequence[str], *, noun: str
) -> tuple[list[Entry], str | None]:
    """Return the records of a source whose columns are fixed, and a CSV file's separator."""
    records = named_records(name, config, split, keys, noun=noun, may_have_totals=False)
    return list(records.entries.values()), records.delimiter


def named_records(
    name: str,
    config: str | None,
    split: str,
    keys: Sequence[str],
    *,
    noun: str,
    rejects: list[Entry] | None = None,
    may_have_totals: bool = True,
) -> NamedRecords:
    """Read a source that is expected to have some of `keys`, by which a CSV's header is known.

    A bad record is an error, unless there are `rejects` to add it to. Where nothing adds up,
    a row that says "sum" is a record like any other.
    """
    source = RecordStream(name, config, split, keys, rejects, may_have_totals)
    return source.kept(source, noun)


class RecordStream:
    """The records that hold anything, each with its index among all. It can be read again."""

    def __init__(
        self,
        name: str,
        config: str | None,
        split: str,
        keys: Sequence[str],
        rejects: list[Entry] | None = None,
        may_have_totals: bool = True,
    ) -> None:
        self._name, self._keys, self._rejects = name, keys, rejects
        self._may_have_totals, self._totals = may_have_totals, list[int]()
        self._open: Callable[[], Iterator[Entry]] = partial(
            read_source, name, config=config, split=split
        )
        self._delimiter = None
        if is_local_file(name) and format_suffix(Path(name)) in CSV_SUFFIXES:
            file = CsvFile(Path(name), {column_name(key) for key in keys})
            self._open, self._delimiter = file.__iter__, file.delimiter

    def kept(self, records: Iterable[tuple[int, Entry]], noun: str) -> NamedRecords:
        if not (entries := dict(records)):
            raise PtsError(f"{self._name} has no {noun}: it is empty")
        return NamedRecords(self._name, entries, self._delimiter, self._totals)

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        entries, self._totals, has_any = self._open(), [], False
        head = list(islice(entries, 2))
        if len(head) == 1 and not any(
            isinstance(value_of(head[0].value, k), str) for k in self._keys
        ):
            head = _unwrapped(head[0], self._keys)
        for index, (entry, following) in enumerate(pairwise(chain(head, entries, [None]))):
            assert entry is not None
            has_any = has_any or isinstance(entry.value, dict)
            is_placed = self._may_have_totals and (self._delimiter or following is None)
            if is_placed and _is_a_total(entry, self._delimiter):
                self._totals.append(entry.line)
            elif entry.problem or not (entry.value is None or isinstance(entry.value, dict)):
                problem = (
                    entry.problem or f"{brief(entry.value)} is not an object with named fields"
                )
                if self._rejects is None:
                    raise PtsError(f"{self._name}, line {entry.line}: {problem}")
                self._rejects.append(entry._replace(problem=problem))
            elif is_filled(entry.value):
                yield index, entry
        for first in (self._rejects or [])[:1] if not has_any else ():
            raise PtsError(f"{self._name}, line {first.line}: {first.problem}")


def value_of(record: Any, key: str | None) -> Any:
    """Return a column's value, in any letter case. `a.b` is field `b` of column `a`."""
    if isinstance(record, list) and key and key.partition(".")[0].isdecimal():
        record = {str(index): item for index, item in enumerate(record)}
    if key is None or not isinstance(record, dict):
        return None
    if key in record:
        return record[key]
    for name, value in record.items():
        if column_name(name) == column_name(key):
            return value
    outer, _, inner = key.partition(".")
    return value_of(structure_in(value_of(record, outer)), inner) if inner else None


def is_filled(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    if isinstance(value, str):
        return bool(value.strip())
    if isinstance(value, dict | list):
        return any(map(is_filled, value.values() if isinstance(value, dict) else value))
    return value is not None and value == value


def structure_in(value: Any) -> Any:
    """Return the list or object that a cell spells, as JSON or pandas writes it; else the cell."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(_ITEM.sub(lambda m: m[1] + "," * bool(m[2]), value.strip()))
    return value


def _is_a_total(entry: Entry, delimiter: str | None) -> bool:
    """Say whether a row has nothing but figures beside a word such as Total."""
    if not _TOTAL.search(entry.raw):
        return False
    cells = entry.raw.split(delimiter) if delimiter else entry.value
    cells = cells.values() if isinstance(cells, dict) else cells if delimiter else ()
    texts = [
        str(cell).strip()
        for cell in cells
        if is_filled(cell) and re.search(r"[^\W\d]{2}|\?", str(cell))
    ]
    return len(texts) == 1 and bool(_TOTAL.fullmatch(texts[0]))


def _unwrapped(entry: Entry, keys: Sequence[str]) -> list[Entry]:
    """Open a wrapper such as {"data": [{...}, ...]}. BIG-bench's has the task's instruction."""
    lists = [
        value
        for value in (entry.value.values() if isinstance(entry.value, dict) else ())
        if isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if not value or any(value_of(item, key) is not None for item in value for key in keys)
    ]
    if len(lists) != 1:
        return [entry]
    shared = {"task_prefix": prefix} if (prefix := entry.value.get("task_prefix")) else {}
    return [Entry(entry.line, shared | item) for item in lists[0]]
