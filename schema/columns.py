"""Validates many events of one kind, and makes their stored rows, by the column.

Each field has its model's own validator. A row that fails is only picked out: the model then says
why. A property test holds these rows to those of `rows.to_row`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

import pyarrow as pa
import pydantic_core
from pydantic import TypeAdapter, ValidationError

from pts.schema.events import EFFECT_FIELDS, EMITTED, EVENT_KINDS, EVENT_LATENT
from pts.schema.rows import arrow_schema, rank_and_source
from pts.schema.scales import is_a_readout, is_cosine
from pts.schema.values import to_json

Columns = dict[str, Sequence[Any]]


class Same(list[Any]):
    """A column of one value, which is validated and converted once."""


def validated(fields: Columns, count: int) -> tuple[Columns, set[int]]:
    """Return every field of the kind, defaults included, or else the rows that are not valid."""
    kind = str(fields["event_type"][0])
    if kind not in EVENT_KINDS:
        return {}, set(range(count))
    events: Columns = {}
    bad: set[int] = set()
    for name, field in EVENT_KINDS[kind].model_fields.items():
        if name not in fields:
            bad.update(range(count) if field.is_required() else ())
            events[name] = Same([field.get_default(call_default_factory=True)] * count)
            continue
        values, validate = fields[name], _adapter(kind, name).validate_python
        is_same = _is_same(values)
        try:
            events[name] = Same(validate(values[:1]) * count) if is_same else validate(values)
        except ValidationError as error:
            rows = (int(problem["loc"][0]) for problem in error.errors(include_url=False))
            bad.update(range(count) if is_same else rows)
    return events, bad or _off_scale(events, given=fields)


def _is_same(values: Sequence[Any]) -> bool:
    """Numbers are not compared, since 1 equals True."""
    first = values[0]
    is_text = first is None or type(first) is str
    is_texts = type(first) is list and all(type(item) is str for item in first)
    return (is_text or is_texts) and first == values[-1] and values.count(first) == len(values)


@cache
def _adapter(kind: str, name: str) -> TypeAdapter[list[Any]]:
    field = EVENT_KINDS[kind].model_fields[name]
    item = Annotated[field.annotation, None, *field.metadata]  # type: ignore[name-defined]
    return TypeAdapter(list[item])


def _off_scale(events: Columns, given: Columns) -> set[int]:
    """Fill in what an effect implies. Return the rows that have a value of another scale."""
    kind = events["event_type"][0]
    if kind in EMITTED:
        if "prob_delta" not in given:
            sides = zip(events["prob_before"], events["prob_after"], strict=True)
            events["prob_delta"] = [None if a is None or b is None else b - a for a, b in sides]
        if "is_positive" not in given:
            events["is_positive"] = [None if d is None else d > 0 for d in events["prob_delta"]]
        return set()
    filled = (events[name] for name in EFFECT_FIELDS if not isinstance(events[name], Same))
    bad = {row for values in filled for row, value in enumerate(values) if value is not None}
    if any(events[name][0] is not None for name in EFFECT_FIELDS if isinstance(events[name], Same)):
        bad.update(range(len(events["label"])))
    if kind == EVENT_LATENT:
        fits = map(is_a_readout, events["score"], events["readout_method"])
        bad.update(row for row, is_fit in enumerate(fits) if not is_fit)
    return bad


def stored_rows(events: Columns) -> pa.Table:
    """Return the rows of validated events that have their `run_id` and `sequence`."""
    kind, count = events["event_type"][0], len(events["label"])
    own = events["granularity"][0]
    columns = events | {
        "position_frame": Same([own if own in ("sentence", "loop") else "token"] * count),
        "metadata": _json_texts(events["metadata"]),
    }
    if any(end is not None for end in events["context_end"]):
        contexts = zip(events["context"], events["context_end"], strict=True)
        columns["context"] = [text if text or end is None else None for text, end in contexts]
    if kind == EVENT_LATENT:
        columns |= _readout_columns(events)
    else:
        columns["verbatim"] = _other_scores(events)
    schema = arrow_schema(kind)
    arrays = [_array(columns.get(field.name), field.type, count) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _readout_columns(events: Columns) -> Columns:
    scores = list(zip(events["score"], map(is_cosine, events["readout_method"]), strict=True))
    ranks, sources = zip(*map(rank_and_source, events["metadata"]), strict=True)
    return {
        "readout_score": [None if cosine else score for score, cosine in scores],
        "readout_cosine": [score if cosine else None for score, cosine in scores],
        "rank": ranks,
        "source_event_id": sources,
        "position_frame": ["offset" if (at or 0) < 0 else "token" for at in events["position"]],
    }


def _other_scores(events: Columns) -> Sequence[str | None]:
    """A score that its event does not imply is kept beside the columns."""
    is_emitted = events["event_type"][0] in EMITTED
    return [
        None
        if score is None or (is_emitted and score == abs(delta or 0.0))
        else to_json({"score": score})
        for score, delta in zip(events["score"], events["prob_delta"], strict=True)
    ]


def _json_texts(values: Sequence[Any]) -> list[bytes]:
    return [pydantic_core.to_json(value, inf_nan_mode="null") for value in values]


def _array(values: Sequence[Any] | None, kind: pa.DataType, count: int) -> pa.Array:
    if values is None or (isinstance(values, Same) and values[0] is None):
        return pa.nulls(count, kind)
    if isinstance(values, Same):
        return pa.repeat(pa.scalar(values[0], kind), count)
    return pa.array(values, kind)
