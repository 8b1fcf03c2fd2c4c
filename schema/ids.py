"""Ids and seeds, all derived from content so that repeating work gives the same ones."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

_PREFIXES = {"pivotal_token": "token", "thought_anchor": "sentence", "latent_metatoken": "latent"}
"""codelion/pts's. The ids of any other kind open with its name."""


def digest(*parts: Any) -> str:
    """Return 128 bits, in hex, that cover JSON-serialisable `parts`."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derive_seed(*parts: Any) -> int:
    """Return a 63-bit seed, which fits a signed column."""
    return int(digest(*parts)[:16], 16) >> 1


def event_id(event_type: str, *parts: Any) -> str:
    """Name a new event. `parts` hold the run and whatever tells two measurements apart."""
    return f"{_PREFIXES.get(event_type, event_type)}_evt_{digest(event_type, *parts)}"


def legacy_event_ids(event_type: str, *parts: Sequence[Any]) -> list[str]:
    """Name migrated events as codelion/pts does, so that its users' links keep working.

    Each of `parts` has a value for every event. These ids have 48 bits, too few for new events: at
    10M they collide one time in six.
    """
    texts = (
        part if set(map(type, part)) == {str} else ["" if v is None else str(v) for v in part]
        for part in parts
    )
    joined = (
        t.encode("utf-8", "surrogatepass") for t in map("\x1f".join, zip(*texts, strict=True))
    )
    prefix = f"{_PREFIXES[event_type]}_evt_"
    return [prefix + hashlib.sha1(text, usedforsecurity=False).hexdigest()[:12] for text in joined]
