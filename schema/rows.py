"""Records to Arrow rows with declared types, and stored rows back to events.

Whatever a typed column cannot hold exactly (a lone surrogate, or an imported `score` that is not
|prob_delta|) goes to the row's `verbatim` column, as ASCII JSON that reading lays over the rest.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from pts.schema.events import EMITTED, EVENT_KINDS, EVENT_LATENT, FIELD_NAMES, CausalReasoningEvent
from pts.schema.records import Record
from pts.schema.tables import TABLES
from pts.schema.values import to_json

Row = dict[str, Any]

_ARROW_TYPES = {
    "varchar": pa.string(),
    "json": pa.string(),
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "ubigint": pa.uint64(),
    "double": pa.float64(),
    "timestamptz": pa.timestamp("us", tz="UTC"),
    "varchar[]": pa.list_(pa.string()),
    "integer[]": pa.list_(pa.int32()),
    "float[]": pa.list_(pa.float32()),
}


@cache
def arrow_schema(table: str) -> pa.Schema:
    return pa.schema([(name, _ARROW_TYPES[kind]) for name, kind in TABLES[table].columns.items()])


def table_of(record: Record | CausalReasoningEvent) -> str:
    return record.event_type if isinstance(record, CausalReasoningEvent) else record.table


def to_row(record: Record | CausalReasoningEvent) -> Row:
    """Return the record's values by column. JSON columns still hold Python values."""
    row = dict(record.__dict__)
    if not isinstance(record, CausalReasoningEvent):
        return row
    row["position_frame"] = record.position_frame
    if record.context_end is not None and not record.context:
        row["context"] = None
    if record.event_type == EVENT_LATENT:
        row["readout_score"] = record.readout_score
        row["readout_cosine"] = record.readout_cosine
        row["rank"], row["source_event_id"] = rank_and_source(record.metadata)
    if record.score != _implied_score(row):
        row["verbatim"] = json.dumps({"score": record.score})
    return row


def rank_and_source(metadata: Mapping[str, Any]) -> tuple[int | None, str | None]:
    """Return the two keys of a latent event's metadata that have columns, where they fit those."""
    rank, source = metadata.get("rank"), metadata.get("source_event_id")
    is_rank = type(rank) is int and 0 <= rank < 2**31
    return rank if is_rank else None, source if isinstance(source, str) else None


def to_arrow(table: str, rows: Sequence[Row]) -> pa.Table:
    try:
        return _build(table, rows)
    except UnicodeEncodeError:
        return _build(table, [_with_surrogates_escaped(row) for row in rows])


def from_row(row: Mapping[str, Any]) -> Row:
    """Return an event's fields from its stored row. `context` is None if its trace holds it."""
    names = FIELD_NAMES[EVENT_KINDS[row["event_type"]]]
    fields = {name: row[name] for name in names if name in row}
    fields["metadata"] = json.loads(row["metadata"])
    fields["score"] = _implied_score(row)
    if row["verbatim"]:
        fields |= {k: v for k, v in json.loads(row["verbatim"]).items() if k in names}
    return fields


def escape_surrogates(value: Any) -> Any:
    """Spell each lone surrogate in `value` as a backslash escape, as the text columns do."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {escape_surrogates(key): escape_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(escape_surrogates(item) for item in value)
    return value


def _implied_score(row: Mapping[str, Any]) -> float | None:
    if row["event_type"] in EMITTED:
        return float(abs(row["prob_delta"] or 0.0))
    probability: float | None = row.get("readout_score")
    return row.get("readout_cosine") if probability is None else probability


def _build(table: str, rows: Sequence[Row]) -> pa.Table:
    schema, columns = arrow_schema(table), TABLES[table].columns
    plain = pa.struct([field for field in schema if columns[field.name] != "json"])
    # from_pandas makes NaN a null: DuckDB counts NaN as greater than every number.
    converted = iter(pa.array(rows, type=plain, from_pandas=True).flatten())
    arrays = [
        pa.array(
            [None if (v := row.get(name)) is None else to_json(v) for row in rows], pa.string()
        )
        if kind == "json"
        else next(converted)
        for name, kind in columns.items()
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _with_surrogates_escaped(row: Row) -> Row:
    escaped: Row = escape_surrogates(row)
    exact = {k: v for k, v in row.items() if escaped[k] is not v and escaped[k] != v}
    if exact:
        earlier = json.loads(row.get("verbatim") or "{}")
        escaped["verbatim"] = to_json(earlier | exact, ascii_only=True)
    return escaped
