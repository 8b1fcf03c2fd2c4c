"""Rebuilds the rule tables that LoopFormer's results lack, from the seeds in their ids."""

import random
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from pts.ingest.pointer import MOST_STEPS, SYMBOLS, Pointer, cyclic_pointer, non_repeating_pointer

Draw = Callable[[random.Random, int], Pointer]

_ID = re.compile(r"-\d{6,}-([0-9a-f]{16})(-steps-\d+)?$")
_ENOUGH_RULES = 5
"""Another generator's tables agree on so many by chance once in ten million times."""


def graphs_behind(rows: Iterable[Mapping[str, str | None]]) -> dict[str, tuple[str, str]]:
    """Return each example's start, and where A to Z lead.

    Return none unless one generator gives every start and every step's target in the file.
    """
    found: dict[Draw, dict[str, tuple[str, str]]] = {cyclic_pointer: {}, non_repeating_pointer: {}}
    checked: dict[Draw, set[tuple[str, str]]] = {draw: set() for draw in found}
    for row in rows:
        name, target = row.get("example_id") or "", row.get("intermediate_target")
        depth, loop = (_whole(row.get(column)) for column in ("task_depth", "loop"))
        match = _ID.search(name)
        if match is None or not found:
            return {}
        if target is None or not 1 <= loop <= depth <= MOST_STEPS:
            continue
        for draw in list(found):
            # A path that never repeats is drawn for one depth, which a variant's id does not tell.
            is_known = draw is cyclic_pointer or (not match[2] and depth < len(SYMBOLS))
            path, table = _drawn(draw, match[1], depth) if is_known else ("", "")
            if path[loop : loop + 1] != target or row.get("initial_state") not in (None, path[0]):
                del found[draw]
                continue
            found[draw][name] = path[0], table
            if len(checked[draw]) < _ENOUGH_RULES:
                checked[draw].add((match[1], path[loop - 1]))
    return next((found[draw] for draw in found if len(checked[draw]) >= _ENOUGH_RULES), {})


@lru_cache(maxsize=4096)
def _drawn(draw: Draw, seed: str, depth: int) -> tuple[str, str]:
    pointer = draw(random.Random(int(seed, 16)), depth)
    return "".join([pointer.start, *pointer.states()]), "".join(b for _, b in sorted(pointer.rules))


def _whole(cell: str | None) -> int:
    digits = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", cell or "")
    return int(digits[1]) if digits else 0
