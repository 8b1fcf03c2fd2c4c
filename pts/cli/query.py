"""`pts sql`."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pts.cli.formats import Format, print_rows
from pts.cli.options import WarehouseOption, option
from pts.cli.terminal import say
from pts.errors import PtsError

if TYPE_CHECKING:
    from pts.store.duck import Connection
    from pts.store.warehouse import Warehouse

FormatOption = Annotated[
    Format, typer.Option("--format", help="How to print the rows.", case_sensitive=False)
]


def sql(
    query: Annotated[
        str | None, typer.Argument(help="The SQL, or - to read it from stdin.")
    ] = None,
    form: FormatOption = Format.TABLE,
    exact: Annotated[
        bool, option("Do not round, cut or guard anything in a table or CSV.", "--exact")
    ] = False,
    views: Annotated[
        bool, option("Print the SQL that loads our views into any DuckDB client.", "--views")
    ] = False,
    run: Annotated[
        str | None, option("Read only this run, and those that it was made from.", metavar="RUN")
    ] = None,
    warehouse_path: WarehouseOption = None,
) -> None:
    """Query the warehouse.

    \b
    Examples:
      pts sql "select label, prob_delta from pivotal_tokens order by effect_size desc"
      pts sql --views > views.sql && duckdb -init views.sql
    """
    import duckdb

    from pts.sql import mentioned_in
    from pts.store.catalog import open_views, views_script
    from pts.store.run_index import run_index

    if views == (query is not None):
        raise PtsError('give either a query, as in pts sql "from events", or --views')
    warehouse = open_or_empty(warehouse_path)
    runs = None if run is None else run_index(warehouse).select([run])
    if query is None:
        print(views_script(warehouse, runs=runs))
        return
    query = sys.stdin.read() if query == "-" else query
    try:
        with open_views(warehouse, mentioned_in(query), runs, alone=True) as connection:
            cursor = connection.execute(query)
            if cursor is None or not cursor.description:
                raise PtsError("the query is empty")
            names = [column[0] for column in cursor.description]
            print_rows(names, _rows(cursor), form, exact=exact)
    except duckdb.Error as error:
        raise PtsError(_explain(error, query)) from error


def open_or_empty(path: Path | None) -> "Warehouse":
    from pts.store.warehouse import Warehouse, locate

    if path is None and not os.environ.get("PTS_WAREHOUSE") and not locate().exists():
        say("There is no ./warehouse yet, so every view is empty. `pts run` creates it.")
        return Warehouse()
    return Warehouse.open(path)


def _rows(cursor: "Connection") -> Iterator[Sequence[Any]]:
    is_json = [str(column[1]) == "JSON" for column in cursor.description]
    while batch := cursor.fetchmany(2048):
        for row in batch:
            pairs = zip(row, is_json, strict=True)
            yield [json.loads(value) if parse and value else value for value, parse in pairs]


def _explain(error: Exception, query: str) -> str:
    from pts.schema.scales import NO_MIN_SCORE

    lines = [line for line in str(error).splitlines() if line.strip()]
    message = "\n".join(line for line in lines[:2] if not line.startswith("LINE"))[:500]
    asks_for_score = '"score"' in message.lower() or re.search(r"\bmin_score\b", query, re.I)
    if asks_for_score and message.startswith(("Binder", "Catalog")):
        return (
            f"no view has a score, and {NO_MIN_SCORE}, as arguments of filter_events().\n"
            "The columns are prob_delta, readout_score and readout_cosine"
        )
    return message
