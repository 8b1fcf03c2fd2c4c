"""Questions to prompt ids, and sampled ids back to text. Sampled ids are never encoded again."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from pts.errors import PtsError, first_line
from pts.ingest.prompts import Message
from pts.runners.thinking import mark_left_open

_DATE_CALL = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")


def encode_prompt(
    tokenizer: Any,
    query: str,
    *,
    use_chat: bool,
    system_prompt: str | None,
    today: datetime,
    history: Sequence[Message] = (),
    arguments: Mapping[str, Any] | None = None,
) -> tuple[int, ...]:
    """Return the ids of `query`, as written, in the chat template or after what precedes it."""
    if system_prompt and any(message.role == "system" for message in history):
        raise PtsError("these questions have a system message of their own; drop --system-prompt")
    opening = [Message("system", system_prompt)] if system_prompt else []
    messages = [*opening, *history, Message("user", query)]
    if not use_chat:
        return tuple(tokenizer(_transcript(messages), verbose=False)["input_ids"])
    # Some templates print the date, which must not change when a run resumes.
    template = _DATE_CALL.sub(
        lambda call: repr(today.strftime(call[2])), tokenizer.get_chat_template()
    )
    try:
        ids = tokenizer.apply_chat_template(
            [message._asdict() for message in messages],
            chat_template=template,
            add_generation_prompt=True,
            return_dict=False,
            tokenizer_kwargs={"verbose": False},
            **arguments or {},
        )
    except TemplateError as error:
        raise PtsError(
            f"the model's chat template refused the prompt: {first_line(error)}. "
            "Try --system-prompt '' or --prompt-format raw"
        ) from error
    return tuple(ids)


def _transcript(messages: Sequence[Message]) -> str:
    """Return messages as raw text. Speakers are named only where they take turns."""
    if all(message.role == "system" for message in messages[:-1]):
        return "\n\n".join(message.content for message in messages)
    turns = [
        m.content if m.role == "system" else f"{m.role.title()}: {m.content}" for m in messages
    ]
    return "\n\n".join([*turns, "Assistant:"])


def thinking_opened_by(tokenizer: Any, prompt: Sequence[int]) -> str:
    """Return the mark that the prompt leaves open, which a grader must see before a response."""
    return mark_left_open(decode(tokenizer, prompt[-16:]))


def response_text(tokenizer: Any, token_ids: Sequence[int], finish_reason: str) -> str:
    """Leave out the token that ended the response, which a server may have chosen itself."""
    return decode(tokenizer, token_ids[:-1] if finish_reason == "stop" else token_ids)


def encode_after(tokenizer: Any, context: Sequence[int], text: str) -> tuple[int, ...]:
    """Encoded after its context, a text gets no space that a tokenizer adds at a start."""
    joined = tokenizer(decode(tokenizer, context) + text, add_special_tokens=False)["input_ids"]
    if len(joined) > len(context) and joined[: len(context)] == list(context):
        return tuple(joined[len(context) :])
    return tuple(tokenizer(text, add_special_tokens=False)["input_ids"])


def encode_exactly(tokenizer: Any, text: str) -> tuple[int, ...] | None:
    """Return the ids of stored text, or None unless they decode back to it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return None
    ids = tuple(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
    return ids if decode(tokenizer, ids) == text else None


def prompt_within(tokenizer: Any, context: tuple[int, ...], query: str) -> tuple[int, ...] | None:
    """Return the start of `context` that is the prompt for `query`, under any system prompt."""
    text, offsets = decode_with_offsets(tokenizer, context, start=0)
    endings = [query]
    if getattr(tokenizer, "chat_template", None):
        ids = encode_prompt(
            tokenizer, query, use_chat=True, system_prompt=None, today=datetime.now()
        )
        _, found, rest = decode(tokenizer, ids).rpartition(query.strip() or "\0")
        endings[:0] = [found + rest] if found else []
    for ending in filter(None, endings):
        if (start := text.find(ending)) >= 0:
            return context[: bisect_left(offsets, start + len(ending))]
    return None


def decode(tokenizer: Any, token_ids: Sequence[int]) -> str:
    """Return the exact text. Special tokens stay, as `</think>` is one in some vocabularies."""
    text: str = tokenizer.decode(
        list(token_ids), skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
    return text


def decode_after(tokenizer: Any, context: Sequence[int], token_ids: Sequence[int]) -> str:
    """Return the tokens' text after `context`, with any space that decoding them alone would drop.

    It includes a character that the context began and they finish.
    """
    whole = decode(tokenizer, (*context[-4:], *token_ids))
    return whole[_shared_length(whole, decode(tokenizer, context[-4:])) :]


def _shared_length(text: str, other: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, text, other)))


def decode_with_offsets(
    tokenizer: Any, token_ids: Sequence[int], *, start: int
) -> tuple[str, tuple[int, ...]]:
    """Return the text, and the character at which each token from `start` begins, plus its end.

    A character whose bytes span several tokens belongs to the last of them.
    """
    text = decode(tokenizer, token_ids)
    offsets = [_shared_length(text, decode(tokenizer, token_ids[:start]))]
    # A token's text can depend on its neighbour, so decode it after the last whole piece.
    anchor, done = max(0, start - 4), start
    for end in range(start + 1, len(token_ids) + 1):
        known = decode(tokenizer, token_ids[anchor:done])
        piece = decode(tokenizer, token_ids[anchor:end])[len(known) :]
        if piece and text.startswith(piece, offsets[-1]):
            offsets.append(offsets[-1] + len(piece))
            anchor, done = done, end
        else:
            offsets.append(offsets[-1])
    offsets[-1] = len(text)
    return text, tuple(offsets)
