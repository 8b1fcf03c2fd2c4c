"""A given trace in this model's tokens, with its thought marked as this model marks one."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from pts.ingest.traces.given import Response
from pts.runners.backend import Model, TokenIds
from pts.runners.models.text import decode, decode_with_offsets, encode_after, thinking_opened_by
from pts.runners.thinking import (
    HARMONY,
    THINK,
    Family,
    closing_text,
    family_in,
    is_closed_at_the_end,
    without_end_of_turn,
    without_opening,
    written,
)


class Encoded(NamedTuple):
    token_ids: TokenIds
    """With a stop token, unless it was cut off."""
    step_starts: tuple[int, ...] = ()
    """Among those."""


def family_of(tokenizer: Any) -> Family | None:
    marks = " ".join(map(str, tokenizer.added_tokens_decoder.values()))
    return family_in(str(getattr(tokenizer, "chat_template", None) or marks))


def without_a_thought(tokenizer: Any, prompt: TokenIds) -> TokenIds:
    """Take a prompt on to the reply, for a trace that has no thought where the model would."""
    family, opening = family_of(tokenizer), thinking_opened_by(tokenizer, prompt)
    text = closing_text(opening)
    if not opening and not is_closed_at_the_end(decode(tokenizer, prompt[-16:])):
        may_skip = family is THINK and "enable_thinking" in str(tokenizer.chat_template)
        text = HARMONY.closing if family is HARMONY else (THINK.start + THINK.end) * may_skip
    return prompt + encode_after(tokenizer, prompt, text) if text else prompt


def encode_response(model: Model, prompt: TokenIds, response: Response) -> Encoded:
    tokenizer, reply = model.tokenizer, without_end_of_turn(response.text)
    opening = thinking_opened_by(tokenizer, prompt)
    text = written(reply, response.thought, family_of(tokenizer) or family_in(reply) or THINK)
    text = without_opening(text) if opening else text
    is_cut = response.is_cut or bool(closing_text(opening + text))
    ids, starts = list[int](), list[int]()
    if own := _own_ids(model, response, text):
        ids += own
    elif response.steps and text.endswith(
        later := without_end_of_turn("".join(response.steps[1:]))
    ):
        # The first step takes whatever goes before it.
        for step in (text.removesuffix(later), *map(without_end_of_turn, response.steps[1:])):
            starts.append(len(ids))
            ids += encode_after(tokenizer, (*prompt[-8:], *ids[-8:])[-8:], step)
    else:
        ids += encode_after(tokenizer, prompt, text)
    if own and response.steps:
        starts = _starts_among(model, own, response.steps)
    if limit := response.token_limit:
        # Encoding it again may change the count a little.
        is_cut |= abs(len(ids) - limit) <= 1 + limit / 100
    if not is_cut and not model.stop_ids.intersection(ids[-1:]):
        eos = tokenizer.eos_token_id
        ids.append(eos if eos in model.stop_ids else min(model.stop_ids))
    return Encoded(tuple(ids), tuple(starts))


def spells(tokenizer: Any, token_ids: Sequence[int], text: str) -> bool:
    """Say whether these are this tokenizer's ids for a text, which may have lost special ones."""
    with suppress(OverflowError):
        if token_ids and 0 <= min(token_ids) <= max(token_ids) < len(tokenizer):
            bare = tokenizer.decode(list(token_ids), skip_special_tokens=True)
            whole = without_end_of_turn(decode(tokenizer, token_ids))
            return without_end_of_turn(text).strip() in (bare.strip(), whole.strip())
    return False


def _own_ids(model: Model, response: Response, text: str) -> TokenIds:
    """What follows a stop token is padding."""
    ids = response.token_ids
    ids = ids[: next((n + 1 for n, token in enumerate(ids) if token in model.stop_ids), None)]
    fits = any(spells(model.tokenizer, ids, own) for own in (text, response.text))
    return ids if fits else ()


def _starts_among(model: Model, ids: TokenIds, steps: Sequence[str]) -> list[int]:
    """They are counted from the end, as decoding may drop a space at the start."""
    body = ids[: -1 if ids[-1] in model.stop_ids else None]
    text, offsets = decode_with_offsets(model.tokenizer, body, start=0)
    later = accumulate(map(len, steps[:0:-1]))
    return [0, *sorted(bisect_left(offsets, len(text) - length) for length in later)]
