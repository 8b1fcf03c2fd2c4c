"""Every metric, as one view or macro per file.

A file's name is what it defines, and its opening comment, which states the grain, becomes the
object's comment in DuckDB. Stored tables are in the `stored` schema.
"""

import re
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent


class Definition(NamedTuple):
    name: str
    kind: str
    comment: str
    body: str

    @property
    def tables(self) -> set[str]:
        return set(re.findall(r"\bstored\.(\w+)", self.body))

    def script(self, *, defer: bool) -> str:
        opening = f"create or replace view {self.name} "
        body = self.body.replace(opening, f"{opening}with (defer_binding) ", defer)
        return f"{body}\ncomment on {self.kind} {self.name} is {literal(self.comment)};"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def query(name: str, folder: str = "queries") -> str:
    """Return one of the library's own queries, which are no part of the public views."""
    return (_FOLDER / folder / f"{name}.sql").read_text(encoding="utf-8")


def definitions(names: Iterable[str] | None = None) -> list[Definition]:
    """Return the named definitions (by default, all), each after those that it uses."""
    known = _read_all()
    ordered: dict[str, Definition] = {}

    def visit(name: str) -> None:
        if name in known and name not in ordered:
            body = known[name].body
            for source, call in re.findall(r"\b(?:from|join)\s+(\w+)|(\w+)\(", body):
                if (source or call) != name:
                    visit(source or call)
            ordered[name] = known[name]

    for name in known if names is None else names:
        visit(name)
    return list(ordered.values())


def mentioned_in(text: str) -> list[str] | None:
    """Return the definitions that a query needs, so that no others have to be created.

    None stands for all: the query may list them, or misspell one.
    """
    text = re.sub(r"\A(?:--.*\n)+", "", text)
    words = set(re.findall(r"\w+", text.lower()))
    names = sorted(words & _read_all().keys()) + re.findall(r"\bstored\.\w+", text.lower())
    may_list = re.search(
        r"(?i)\b(show|pragma|stored(?!\.\w)|information_schema|duckdb_|pg_|sqlite_)", text
    )
    return None if may_list or (not names and words & {"from", "describe"}) else names


@cache
def _read_all() -> dict[str, Definition]:
    found = {}
    for path in sorted([*_FOLDER.glob("views/*.sql"), *_FOLDER.glob("macros/*.sql")]):
        lines = path.read_text(encoding="utf-8").splitlines()
        heading = list(takewhile(lambda line: line.startswith("--"), lines))
        body = "\n".join(lines[len(heading) :])
        is_view = path.parent.name == "views"
        kind = "view" if is_view else "macro table" if ") as table" in body else "macro"
        comment = " ".join(line.removeprefix("--").strip() for line in heading)
        found[path.stem] = Definition(path.stem, kind, comment, body)
    return found
