"""Prompts that a log holds with their chat template already applied."""

import re
from typing import NamedTuple

from pts.ingest.named_records import Record
from pts.ingest.prompts import Message
from pts.ingest.questions import Rendered

_MARKED_TURN = re.compile(
    r"<\|im_start\|>(\w+)\n|<\|start_header_id\|>(\w+)<\|end_header_id\|>\n*"
    r"|<start_of_turn>(\w+)\n|<\|turn>(\w+)\n|<\|start\|>(\w+)(?:<\|message\|>)?"
    r"|<｜(User|Assistant)｜>|<\|(system|user|assistant)\|>\n?|\[(/?INST)\]"
)
_OTHER_MARKS = re.compile(
    r"<\|(?:im_end|eot_id|end|begin_of_text|endoftext)\|>|<end_of_turn>|<turn\|>|</?s>|<bos>"
    r"|<｜(?:begin|end)▁of▁sentence｜>"
)
# What decoding without special tokens leaves of Llama 3's turns, and of ChatML's or Gemma's.
_BARE_TURNS = (
    re.compile(r"(system|user|assistant)\n\n"),
    re.compile(r"(?:^|\n)(system|user|assistant|model)(?:\n|\Z)"),
)
_LLAMA_DATES = re.compile(r"\ACutting Knowledge Date: .*\nToday Date: .*(?:\n\n|\Z)")
_ROLES = {"model": "assistant", "inst": "user", "/inst": "assistant"}


class Turns(NamedTuple):
    messages: list[Message]
    """They end on the user's."""
    begun: str
    """What the assistant's turn was started with."""


def mark_of_turns(prompt: str) -> str | None:
    """Return the mark that opens its last turn, if it has one and that is the assistant's."""
    if _split(prompt, _MARKED_TURN) is None:
        return None
    *_, last = _MARKED_TURN.finditer(prompt)
    return re.split(r"(?<=[>\]])", last[0])[0]


def turns_in(prompt: str) -> Turns | None:
    patterns = (_MARKED_TURN, *(pattern for pattern in _BARE_TURNS if pattern.match(prompt)))
    return next(filter(None, (_split(prompt, pattern) for pattern in patterns)), None)


def as_asked(prompt: str, ids: tuple[int, ...] = ()) -> tuple[Record, Rendered | None, str]:
    """Return the question, the prompt to send as it stands, and any text that began the response.

    A prompt that has lost its marks is not what the model saw, so its messages get them back.
    """
    turns = turns_in(prompt)
    if turns is None:
        return {"question": prompt}, Rendered(prompt, ids), ""
    asked = {"question": [message._asdict() for message in turns.messages]}
    return (
        (asked, Rendered(prompt, ids), "") if mark_of_turns(prompt) else (asked, None, turns.begun)
    )


def _split(prompt: str, turn: re.Pattern[str]) -> Turns | None:
    marks = list(turn.finditer(prompt))
    roles = [next(filter(None, mark.groups())).lower() for mark in marks]
    roles = ["system", *(_ROLES.get(role, role) for role in roles)]
    if roles[-2:] != ["user", "assistant"]:
        return None
    starts, ends = [0, *(mark.end() for mark in marks)], [mark.start() for mark in marks]
    texts = (_OTHER_MARKS.sub("", prompt[a:b]).strip() for a, b in zip(starts, ends, strict=False))
    said = zip(roles, (_LLAMA_DATES.sub("", text) for text in texts), strict=False)
    return Turns([Message(role, text) for role, text in said if text], prompt[starts[-1] :])
