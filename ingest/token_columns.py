"""Converts plain legacy pivotal tokens by the column, about five times as fast as one by one.

It is only a shortcut: anything unusual in a batch sends all of it through `legacy.py`, which has
the rules and the messages. A property test holds the two to the same rows.
"""

import io
from json.encoder import encode_basestring
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from pts.errors import PtsError
from pts.ingest.legacy import from_legacy_pivotal_token
from pts.ingest.spellings import as_timestamp
from pts.schema.categories import get_classifier
from pts.schema.events import EVENT_TOKEN
from pts.schema.ids import legacy_event_id
from pts.schema.rows import arrow_schema, to_arrow, to_row

_RENAMED = {"pivot_context": "context", "pivot_token": "label", "pivot_token_id": "token_id"}
_OPTIONAL = ("dataset_id", "dataset_item_id", "pivot_token_id")
# A null here may have been an absent key, which has a default.
_REQUIRED = (
    *("model_id", "query", "task_type", "timestamp", "pivot_context", "pivot_token"),
    *("prob_before", "prob_after", "prob_delta", "is_positive"),
)
_LOWEST = {"prob_before": 0, "prob_after": 0, "prob_delta": -1, "pivot_token_id": 0}
_SCHEMA = arrow_schema(EVENT_TOKEN)
_PARSING = arrow_json.ParseOptions(
    explicit_schema=pa.schema(
        {key: _SCHEMA.field(_RENAMED.get(key, key)).type for key in (*_REQUIRED, *_OPTIONAL)}
    ),
    unexpected_field_behavior="error",
)


def plain_tokens(lines: list[str], run_id: str) -> pa.Table | None:
    """Return the stored rows of `lines`, if each is one whole, valid token with no extra key."""
    parsed = _parsed(lines)
    if parsed is None:
        return None
    model_ids, queries, contexts, labels = (
        parsed[key].to_pylist() for key in ("model_id", "query", "pivot_context", "pivot_token")
    )
    classify = get_classifier().classify
    columns: dict[str, Any] = {_RENAMED.get(key, key): parsed[key] for key in parsed.column_names}
    columns["sequence"] = range(len(lines))
    columns["category"] = [classify(label, "token") for label in labels]
    columns["event_id"] = [
        legacy_event_id(EVENT_TOKEN, *parts)
        for parts in zip(model_ids, queries, contexts, labels, strict=True)
    ]
    columns["metadata"] = [
        f'{{"pivot_context": {encode_basestring(context)}, '
        f'"pivot_token": {encode_basestring(label)}, "migrated_from": "v1_pivotal_token"}}'
        for context, label in zip(contexts, labels, strict=True)
    ]
    same_for_all = to_row(from_legacy_pivotal_token({})) | {"run_id": run_id, "origin_run_id": ""}
    table = to_arrow(EVENT_TOKEN, [same_for_all]).take([0] * len(lines))
    for name, values in columns.items():
        array = (
            values
            if isinstance(values, pa.ChunkedArray)
            else pa.array(values, _SCHEMA.field(name).type)
        )
        table = table.set_column(_SCHEMA.get_field_index(name), name, array)
    return table


def _parsed(lines: list[str]) -> pa.Table | None:
    if not all(line.startswith("{") and line.rstrip().endswith("}") for line in lines):
        return None
    try:
        text = "".join(lines).encode()
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        parsed = arrow_json.read_json(io.BytesIO(text), reading, _PARSING)
        timestamps = parsed["timestamp"].unique().to_pylist()
        is_plain = (
            len(parsed) == len(lines)
            and not any(parsed[key].null_count for key in _REQUIRED)
            and all(as_timestamp("timestamp", text) == text for text in timestamps)
            and all(
                pc.all(pc.greater_equal(parsed[k], low), min_count=0).as_py()
                for k, low in _LOWEST.items()
            )
            and all(
                pc.all(pc.less_equal(parsed[key], 1)).as_py() for key in _LOWEST if "prob" in key
            )
        )
    except (pa.ArrowException, UnicodeEncodeError, PtsError):
        return None
    return parsed if is_plain else None
