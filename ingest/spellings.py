"""Undoes what pandas, Parquet and hand-editing do to the fields of an event record.

pydantic reads the values. What is ours is which field has which type, and what must not be guessed.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cache, lru_cache, partial
from types import NoneType
from typing import Any

from dateutil import parser as dates
from pydantic import TypeAdapter

from pts.errors import PtsError, brief
from pts.ingest.entries import column_name
from pts.schema.values import without_nan

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?")
_UNIX_TIME = re.compile(r"\d{9,13}(?:\.\d+)?|(\d{16}|\d{19})")
_MISSING = ("", "nan", "null", "none", "n/a", "na")
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (float, int, bool, datetime)
}


def tidy(record: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any]:
    """Return `record` with the `known` keys in their own case, and their values in their types."""
    fields = dict(zip(_names(tuple(record), known), record.values(), strict=True))
    for key, value in fields.items():
        if type(value) is float and value != value:
            value = fields[key] = None
        usual, repair = _REPAIRS.get(key, (None, None))
        if repair and type(value) is not usual:
            fields[key] = repair(key, value)
    return fields


def tidy_columns(
    keys: tuple[str, ...], columns: Iterable[Sequence[Any]], known: frozenset[str]
) -> tuple[dict[str, Sequence[Any]], set[int]]:
    """The same for JSON records, by the column. Also return the rows that cannot be repaired."""
    tidied, bad = dict(zip(_names(keys, known), columns, strict=True)), set()
    for key in tidied.keys() & _REPAIRS.keys():
        (usual, repair), values = _REPAIRS[key], tidied[key]
        types = set(map(type, values))
        if types <= {usual} or (types <= {usual, NoneType} and repair(key, None) is None):
            continue
        once = (
            cache(partial(repair, key)) if types <= {str, NoneType} and usual is not dict else None
        )
        tidied[key] = repaired = list(values)
        for row, value in enumerate(values):
            if type(value) is not usual:
                try:
                    repaired[row] = once(value) if once else repair(key, value)
                except PtsError:
                    bad.add(row)
    return tidied, bad


def as_number(key: str, value: Any, kind: type = float) -> Any:
    """Return a number, or a list of them. What is no number passes, for validation to name it."""
    if isinstance(value, list):
        is_plain = not {str, list} & set(map(type, value))
        return value if is_plain else [as_number(key, item, kind) for item in value]
    if isinstance(value, bool) and kind is not bool:
        raise PtsError(f"{key} is {brief(value)}, not a number")
    with suppress(ValueError):
        return None if _is_missing(value) else _ADAPTERS[kind].validate_python(value)
    return value


def as_timestamp(key: str, value: Any) -> str | None:
    if _is_missing(value):
        return None
    try:
        text = (
            value
            if isinstance(value, str) and _ISO.fullmatch(value)
            else _moment(value).isoformat()
        )
        datetime.fromisoformat(text)
    except PtsError:
        raise
    except (ValueError, OverflowError, TypeError, Warning) as error:
        raise PtsError(f"{key} is {brief(value)}, which is not a date and time") from error
    return re.sub(r"\.0+(?!\d)", "", text) if "." in text else text


def _moment(value: Any) -> date:
    if isinstance(value, date):
        return value
    if unix := _UNIX_TIME.fullmatch(str(value)):  # as pandas writes a time that has no zone
        # pydantic tells seconds from milliseconds, but knows no smaller unit.
        count = int(value) / 10 ** (len(unix[1]) - 13) if unix[1] else value
        moment: datetime = _ADAPTERS[datetime].validate_python(count)
        return moment.replace(tzinfo=None)
    with warnings.catch_warnings(action="error"):  # dateutil only warns of an unknown zone
        # Two defaults show up a missing day, month or year; two orders show up an ambiguous one.
        first: datetime = dates.parse(value, default=datetime(2000, 1, 1))
        is_year_first = bool(re.match(r"\s*\d{4}", value))
        if first != dates.parse(value, default=datetime(2004, 3, 3), dayfirst=not is_year_first):
            raise PtsError(
                f"timestamp {brief(value)} can be read as more than one date; write YYYY-MM-DD"
            )
    return first


@lru_cache(maxsize=1024)
def _names(keys: tuple[str, ...], known: frozenset[str]) -> list[str]:
    by_letters = {name.replace("_", ""): name for name in known}
    names: dict[str, None] = {}
    for key in keys:
        usual = by_letters.get(column_name(str(key)).replace("_", ""))
        names[usual if usual and usual not in keys and usual not in names else key] = None
    return list(names)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _MISSING)


def _text(key: str, value: Any) -> Any:
    if not isinstance(value, int | float):
        return value
    if key in ("label", "pivot_token", "sentence"):
        raise PtsError(
            f"{key} is {brief(value)}, not text, so any space before it is lost; "
            "in pandas, read the original with dtype=False"
        )
    return str(float(value)) if key == "schema_version" else str(value).removesuffix(".0")


def _container(empty: type, key: str, value: Any) -> Any:
    if value is None or (isinstance(value, str) and not value):
        return empty()
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) else without_nan(value)
    return value


_REPAIR_OF_TYPE: dict[type, Callable[[str, Any], Any]] = {
    **{kind: partial(as_number, kind=kind) for kind in (float, int, bool)},
    **{kind: partial(_container, kind) for kind in (list, dict)},
    str: _text,
    datetime: as_timestamp,
}
_FIELDS_OF_TYPE = {
    float: "prob_before prob_after prob_delta prob_with_sentence prob_without_sentence score "
    "confidence verification_score rejected_prob chosen_prob delta_low delta_high token_prob "
    "attention_entropy attention_focus_score steering_vector cluster_vector sentence_embedding "
    "alternatives_embeddings",
    int: "position token_id layer pivot_token_id sentence_id rejected_token_id chosen_token_id "
    "cluster_id steering_layer num_alternatives n_before n_after context_end causal_dependencies "
    "causal_dependents",
    bool: "is_positive",
    str: "dataset_id dataset_item_id event_id example_id label pivot_token sentence schema_version",
    list: "tags linked_event_ids precedes_event_ids follows_event_ids",
    dict: "metadata",
    datetime: "timestamp",
}
# For each field: the type that needs no repair, and the repair for any other.
_REPAIRS = {
    name: (None if kind is datetime else kind, _REPAIR_OF_TYPE[kind])
    for kind, names in _FIELDS_OF_TYPE.items()
    for name in names.split()
}
