"""The automatic budget: how long a question's rollouts may run.

A pilot's rollouts are sampled in pieces, to a limit that doubles. While some keep ending, all go
on. Once none does, only a few scouts do, so a model that never stops costs a few long rollouts and
not hundreds. If a scout ends, the others follow. The pieces then become the first rollouts' starts.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pts.runners.backend import Completion, Model, TokenIds
from pts.runners.grade import ROOM_TO_FORCE
from pts.runners.models.text import decode, thinking_opened_by
from pts.runners.scheduling import Steps
from pts.runners.thinking import closing_text

LONGEST = 32_768

_FIRST_LIMIT, _SHORTEST = 256, 64
_SCOUTS = 3
_MAY_STAY_OPEN = 0.02
_MARGIN = 1.5
_LOOPS_FROM = 1024
_LOOP_WORDS, _LOOP_PHRASE = 600, 24

Extend = Callable[[dict[int, Completion], int], Steps[dict[int, Completion]]]
"""Takes these numbered starts on, until each stops or has so many tokens."""


class Budget(NamedTuple):
    tokens: int
    starts: Sequence[Completion]


def find_budget(
    extend: Extend, model: Model, prompt: TokenIds, before: TokenIds, *, count: int, given: int
) -> Steps[Budget]:
    """The rollouts follow the generated tokens `before`. `given` is the longest given trace."""
    room = (model.context_window or 2**31) - len(prompt)
    room = max(room - ROOM_TO_FORCE, min(room, ROOM_TO_FORCE), min(room, given))
    most, opening = min(room, LONGEST), thinking_opened_by(model.tokenizer, prompt)
    starts = dict.fromkeys(range(count), Completion((), (), "length"))

    def length(number: int) -> int:
        return len(before) + len(starts[number].token_ids)

    def may_end(number: int) -> bool:
        if length(number) < _LOOPS_FROM:
            return True
        text = opening + decode(model.tokenizer, (*before, *starts[number].token_ids))
        return bool(closing_text(text)) or not is_looping(text)

    limit, going, left = min(most, len(before) + _FIRST_LIMIT), list(starts), list(starts)
    while going:
        starts |= yield from extend({n: starts[n] for n in going}, limit)
        were_open, left = left, [n for n in left if starts[n].finish_reason == "length"]
        are_ending = len(left) < len(were_open)
        if len(left) <= _MAY_STAY_OPEN * count:
            break
        going = [n for n in left if length(n) < limit] if are_ending else []
        if not going and limit < most:
            limit = min(most, 2 * limit)
            going = left if are_ending else list(filter(may_end, left[:_SCOUTS]))
    ended = sorted(length(n) for n in starts if n not in left) or [_LOOPS_FROM]
    # The longest may be a freak, so the margin is on the next.
    usual = min(most, max(_SHORTEST, ended[-1], round(_MARGIN * ended[-2:][0])))
    wanted = max(round(_MARGIN * given), given + usual, len(before) + _SHORTEST)
    return Budget(min(room, wanted), list(starts.values()))


def is_looping(text: str) -> bool:
    """Say whether its end repeats itself word for word, but for any numbers."""
    words = re.findall(r"\w+|\S", re.sub(r"\d+", "0", text[-20 * _LOOP_WORDS :]))[-_LOOP_WORDS:]
    phrases = [tuple(words[n : n + _LOOP_PHRASE]) for n in range(len(words) - _LOOP_PHRASE)]
    return 2 * len(set(phrases)) <= len(phrases)
