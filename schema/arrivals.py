"""One event can arrive many times. These are the rules for what a later arrival changes."""

from collections.abc import Mapping
from typing import Any

from pts.errors import brief
from pts.schema.scales import TOLERANCE
from pts.schema.tables import TABLES, Table

OTHER_ARRIVALS = "other_arrivals"
_LINK_LISTS = ("linked_event_ids", "precedes_event_ids", "follows_event_ids")


def measured_difference(
    table: Table, stored: Mapping[str, Any], new: Mapping[str, Any]
) -> str | None:
    """Describe the first measured value in which two rows differ, if any does.

    A value that only one of them measured is no difference.
    """
    for name in table.measured:
        if not _same(stored.get(name), new.get(name)):
            return f"{name} {brief(stored.get(name))}, not {brief(new.get(name))}"
    return None


def conflict(stored: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Say why two event rows with one id cannot be the same event."""
    if stored["event_type"] != new["event_type"]:
        return f"its id {new['event_id']} already names a {stored['event_type']}"
    difference = measured_difference(TABLES[new["event_type"]], stored, new)
    return difference and f"its id {new['event_id']} already has {difference}"


def absorb(fields: dict[str, Any], later: Mapping[str, Any]) -> None:
    """Add a later arrival's metadata and links to an event's fields.

    What is there stays. An arrival with other values, such as a steering vector from another
    layer, is listed under `other_arrivals`.
    """
    metadata, theirs = fields["metadata"], dict(later.get("metadata", {}))
    others = theirs.pop(OTHER_ARRIVALS, None)
    others = list(others) if isinstance(others, list) else []
    if any(v is not None and metadata.get(k) not in (None, v) for k, v in theirs.items()):
        others.append(theirs)
    for key, value in theirs.items():
        if metadata.get(key) is None:
            metadata[key] = value
    for other in others:
        listed = metadata.setdefault(OTHER_ARRIVALS, [])
        if isinstance(listed, list) and other not in listed:
            listed.append(other)
    for name in _LINK_LISTS:
        known = set(fields[name])
        fields[name] += [other for other in later.get(name, ()) if other not in known]
    fields["parent_event_id"] = fields["parent_event_id"] or later.get("parent_event_id")


def _same(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return True
    if isinstance(first, float) and isinstance(second, float):
        return abs(first - second) <= TOLERANCE  # pandas, for one, writes ten decimals
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return tuple(first) == tuple(second)
    return bool(first == second)
