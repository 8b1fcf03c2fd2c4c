"""Chooses among traces by a SQL condition on their fields."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from pts import sql
from pts.errors import PtsError, brief, first_line
from pts.ingest.traces.given import GivenTrace
from pts.schema.values import to_json
from pts.store.duck import blank_connection


def satisfying(traces: Sequence[GivenTrace], condition: str) -> list[GivenTrace]:
    rows = [
        {"question": trace.question.query, "response": trace.response.text}
        | {name: value for name, value in trace.fields.items() if name.lower() != "response"}
        for trace in traces
    ]
    with blank_connection() as connection:
        connection.register("given", pa.table({"record": list(map(to_json, rows))}))
        # `pts replay` runs a condition that it found in a warehouse.
        connection.execute("set enable_external_access = false")
        ((shape,),) = connection.sql(
            "select json_group_structure(record::json) from given"
        ).fetchall()
        columns = f"unnest(json_transform(record::json, {sql.literal(shape)}))"
        connection.execute(f"create table traces as select {columns} from given")
        try:
            kept = connection.table("traces").select(duckdb.SQLExpression(condition))
            if kept.types != ["BOOLEAN"]:
                raise PtsError(f"--where {brief(condition)} is not true or false, as label >= 0 is")
            return [
                trace for trace, (is_kept,) in zip(traces, kept.fetchall(), strict=True) if is_kept
            ]
        except duckdb.Error as error:
            raise PtsError(
                f"--where {brief(condition)} fails: {first_line(error)}\n"
                f"The fields are {brief(connection.table('traces').columns, 200)}"
            ) from error
