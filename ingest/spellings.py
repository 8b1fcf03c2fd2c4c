"""Undoes what pandas, Parquet and hand-editing do to the fields of an event record."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

from dateutil import parser as dates

from pts.errors import PtsError, brief
from pts.ingest.csv_file import column_name
from pts.schema.values import without_nan

Repair = Callable[[str, Any], Any]

_ISO = re.compile(r"(\d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d)?)(\.\d+)?(Z|[+-]\d\d:\d\d)?")
_MISSING = ("", "nan", "null", "none", "n/a", "na")


def tidy(record: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any]:
    """Return `record` with the `known` keys in their own case, and their values in their types."""
    keys, repairs = _plan(tuple(record), known)
    fields = dict(record) if keys is None else dict(zip(keys, record.values(), strict=True))
    for key in [key for key, value in fields.items() if type(value) is float and value != value]:
        fields[key] = None
    for key, usual, repair in repairs:
        value = fields[key]
        if type(value) is not usual:
            fields[key] = repair(key, value)
    return fields


@lru_cache(maxsize=1024)
def _plan(
    keys: tuple[str, ...], known: frozenset[str]
) -> tuple[list[str] | None, list[tuple[str, type | None, Repair]]]:
    by_letters = {name.replace("_", ""): name for name in known}
    names: dict[str, None] = {}
    for key in keys:
        usual = by_letters.get(column_name(str(key)).replace("_", ""))
        names[usual if usual and usual not in keys and usual not in names else key] = None
    return None if tuple(names) == keys else list(names), [
        (name, *_REPAIRS[name]) for name in names if name in _REPAIRS
    ]


def as_number(key: str, value: Any) -> Any:
    """Return a float. Text that is no number passes, for validation to name it."""
    if isinstance(value, bool):
        raise PtsError(f"{key} is {brief(value)}, not a number")
    if isinstance(value, str) and value.strip().lower() in _MISSING:
        return None
    try:
        return without_nan(float(value))
    except (TypeError, ValueError, OverflowError):
        return value


def _whole(key: str, value: Any) -> Any:
    number = as_number(key, value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _each(repair: Repair) -> Repair:
    def on_items(key: str, value: Any) -> Any:
        if not isinstance(value, list):
            return repair(key, value) if isinstance(value, str) else value
        is_plain = value and not {str, list} & set(map(type, value))
        return value if is_plain else [on_items(key, item) for item in value]

    return on_items


def _flag(key: str, value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in _MISSING else value


def _text(key: str, value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value).removesuffix(".0") if is_number else value


def _label(key: str, value: Any) -> Any:
    if isinstance(value, int | float):
        raise PtsError(
            f"{key} is {brief(value)}, not text, so any space before it is lost; "
            "in pandas, read the original with dtype=False"
        )
    return value


def _version(key: str, value: Any) -> Any:
    return str(float(value)) if isinstance(value, int | float) else value


def _container(empty: type) -> Repair:
    def repair(key: str, value: Any) -> Any:
        if value is None or (isinstance(value, str) and not value):
            return empty()
        try:
            return json.loads(value) if isinstance(value, str) else without_nan(value)
        except (ValueError, RecursionError):
            return value

    return repair


def as_timestamp(key: str, value: Any) -> str | None:
    if type(value) is str and len(value) == 19 and value[10] == "T" and value[4] == "-":
        with suppress(ValueError):  # the usual form, checked without a regex
            datetime.fromisoformat(value)
            return value
    if value is None or (isinstance(value, str) and value.strip().lower() in _MISSING):
        return None
    try:
        text = value if isinstance(value, str) and _ISO.fullmatch(value) else _iso(value)
        datetime.fromisoformat(text)
    except PtsError:
        raise
    except (ValueError, OverflowError, TypeError, Warning) as error:
        raise PtsError(f"{key} is {brief(value)}, which is not a date and time") from error
    return re.sub(r"\.0+(?!\d)", "", text) if "." in text else text


def _iso(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, str) or re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}|\d{16}|\d{19}", value):
        # pandas writes a time without a zone as milliseconds from 1970.
        count = float(value)
        per_second = next((10**n for n in (9, 6, 3) if count >= 10 ** (n + 8)), 1)
        if count / per_second < 10**8:
            raise ValueError("too small for a Unix time")
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=count / per_second)
        return moment.replace(tzinfo=None).isoformat()
    may_lead_with_day = not re.match(r"\s*\d{4}", value)
    with warnings.catch_warnings(action="error"):  # dateutil only warns of an unknown zone
        # Two defaults show up a missing day, month or year; two orders show up an ambiguous one.
        first = dates.parse(value, default=datetime(2000, 1, 1))
        second = dates.parse(value, default=datetime(2004, 3, 3), dayfirst=may_lead_with_day)
    if first != second:
        raise PtsError(
            f"timestamp {brief(value)} can be read as more than one date; write it as YYYY-MM-DD"
        )
    return str(first.isoformat())


def _rules(names: str, usual: type | None, repair: Repair) -> dict[str, tuple[type | None, Repair]]:
    return dict.fromkeys(names.split(), (usual, repair))


# For each key: the type that needs no repair, and the repair for any other.
_REPAIRS = {
    **_rules(
        "prob_before prob_after prob_delta prob_with_sentence prob_without_sentence score "
        "confidence verification_score rejected_prob chosen_prob delta_low delta_high token_prob "
        "attention_entropy attention_focus_score",
        float,
        as_number,
    ),
    **_rules(
        "position token_id layer pivot_token_id sentence_id rejected_token_id chosen_token_id "
        "cluster_id steering_layer num_alternatives n_before n_after context_end",
        int,
        _whole,
    ),
    **_rules(
        "steering_vector cluster_vector sentence_embedding alternatives_embeddings",
        None,
        _each(as_number),
    ),
    **_rules("causal_dependencies causal_dependents", None, _each(_whole)),
    **_rules("is_positive", bool, _flag),
    **_rules("dataset_id dataset_item_id event_id example_id", str, _text),
    **_rules("label pivot_token sentence", str, _label),
    **_rules("schema_version", str, _version),
    **_rules("tags linked_event_ids precedes_event_ids follows_event_ids", list, _container(list)),
    **_rules("metadata", dict, _container(dict)),
    **_rules("timestamp", None, as_timestamp),
}
