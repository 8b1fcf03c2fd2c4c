"""Runs the queries of `sql/reports/`, so that each result comes with SQL that gives just its rows.

In a query, `$chosen` stands for a condition on its key columns. It runs once for all the keys that
are wanted. Its rows are then split by key, and each part gets the query for that key alone.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

from pts import sql
from pts.store.duck import Connection, fetch

Row = dict[str, Any]
Within = Mapping[str, Collection[str]]


class Result(NamedTuple):
    key: Row
    sql: str
    rows: list[Row]
    """Without the columns of the key."""


def template(name: str) -> str:
    """The opening comment becomes a block, since a shell argument with -- would read as a flag."""
    text = sql.query(name, "reports").rstrip()
    return re.sub(r"\A(--.*\n)+", lambda m: f"/* {m[0][3:-1].replace('--', '  ')} */\n", text)


def list_literal(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(sql.literal, texts))}]::varchar[]"


def rows_of(connection: Connection, query: str, within: Within, **values: Any) -> list[Row]:
    """`values` are SQL of our own, never a user's text."""
    if not all(within.values()):
        return []
    chosen = " and ".join(
        f"{column} in ({', '.join(map(sql.literal, sorted(allowed)))})"
        for column, allowed in within.items()
    )
    return fetch(connection, Template(query).substitute(values, chosen=chosen))


def results_of(
    connection: Connection, query: str, within: Within, *, by: Sequence[str], **values: Any
) -> list[Result]:
    parts: dict[tuple[str | int | None, ...], list[Row]] = {}
    for row in rows_of(connection, query, within, **values):
        parts.setdefault(tuple(row.pop(column) for column in by), []).append(row)
    results = []
    for parted_by in sorted(parts, key=repr):
        key = dict(zip(by, parted_by, strict=True))
        chosen = " and ".join(
            f"{column} is null" if value is None else f"{column} = {sql.literal(str(value))}"
            for column, value in key.items()
        )
        text = Template(query).substitute(values, chosen=chosen)
        results.append(Result(key, text, parts[parted_by]))
    return results
