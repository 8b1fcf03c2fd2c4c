"""Finds which of many texts end where another does, without comparing each with each."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Endings(Generic[_T]):
    """A text is filed under its longest ending of 0, 1, 2, 4 or 8… characters.

    So whatever is found shares over half of it, and the caller checks the rest.
    """

    def __init__(self) -> None:
        self._items: dict[Hashable, dict[int, dict[int, list[_T]]]] = defaultdict(dict)

    def add(self, group: Hashable, text: str, ends: Iterable[int], item: _T) -> None:
        """File the item under each of `text[:end]`."""
        for end in ends:
            length = (1 << end.bit_length()) >> 1
            by_hash = self._items[group].setdefault(length, {})
            by_hash.setdefault(hash(text[end - length : end]), []).append(item)

    def find(self, group: Hashable, text: str, ends: Iterable[int]) -> list[_T]:
        """Return the items whose text may be an ending of some `text[:end]`."""
        lengths = self._items.get(group)
        found = (
            item
            for end in (ends if lengths else ())
            for length, by_hash in (lengths or {}).items()
            if length <= end
            for item in by_hash.get(hash(text[end - length : end]), ())
        )
        return list({id(item): item for item in found}.values())
