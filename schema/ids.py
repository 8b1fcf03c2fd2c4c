"""Ids and seeds, all derived from content so that repeating work gives the same ones."""

import hashlib
import json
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


def legacy_event_id(event_type: str, *parts: Any) -> str:
    """Name a migrated event as codelion/pts does, so that its users' links keep working.

    These ids have 48 bits, too few for new events: at 10M they collide one time in six.
    """
    text = "\x1f".join(["" if part is None else str(part) for part in parts])
    sha1 = hashlib.sha1(text.encode("utf-8", "surrogatepass"), usedforsecurity=False)
    return f"{_PREFIXES[event_type]}_evt_{sha1.hexdigest()[:12]}"
