"""Each model family's marks around a thought, and the text that opens and closes one.

What lies between the marks is never the answer.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Family(NamedTuple):
    opening: str
    closing: str
    after_opening: str = ""
    before_closing: str = ""
    after_closing: str = ""

    @property
    def start(self) -> str:
        return self.opening + self.after_opening

    @property
    def end(self) -> str:
        """What closes a thought and begins the reply."""
        return self.before_closing + self.closing + self.after_closing


THINK = Family("<think>", "</think>", "\n", "\n", "\n\n")
"""DeepSeek-R1, Qwen3 and 3.5, GLM and Nemotron."""
HARMONY = Family(
    "<|channel|>analysis<|message|>",
    "<|channel|>final<|message|>",
    before_closing="<|end|><|start|>assistant",
)
"""gpt-oss, which thinks in every channel but the final one."""
_TAGS = tuple(
    Family(f"<{name}>", f"</{name}>", "\n", "\n", "\n\n")
    for name in ("thought", "thinking", "reasoning", "scratchpad")
)
"""Those that a prompt may ask any model for."""
_PAIRED = (
    Family("<|channel>", "<channel|>", "thought\n"),  # Gemma 4
    Family("[THINK]", "[/THINK]"),  # Mistral
    Family("<|START_THINKING|>", "<|END_THINKING|>", after_closing="<|START_RESPONSE|>"),  # Cohere
    Family("<mm:think>", "</mm:think>"),  # MiniMax
    Family("<seed:think>", "</seed:think>"),
    Family("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    Family("◁think▷", "◁/think▷"),  # Kimi
    THINK,
    Family("<|begin_of_thought|>", "<|end_of_thought|>", "\n\n", "\n\n", "\n\n"),
    *_TAGS,
)
_BY_MARK = {mark: family for family in _PAIRED for mark in family[:2]}

_OPENING = re.compile("|".join(re.escape(family.opening) for family in _PAIRED))
_CLOSING = re.compile("|".join(re.escape(family.closing) for family in _PAIRED))
_OPEN_AT_THE_END = re.compile(rf"({_OPENING.pattern})\s*(?:thought)?\s*$")
# gpt-oss's marks may have been left out in decoding.
_CHANNELS = re.compile(r"<\|channel\|>|^analysis(?=[A-Z])|assistantfinal")
_FINAL_CHANNEL = re.compile(
    r"<\|channel\|>\s*final(?: ?<\|constrain\|>\w+)?\s*<\|message\|>|assistantfinal"
)
_CHANNEL_HEADER = r"<\|channel\|>\s*(?:analysis|commentary)\s*<\|message\|>"
_NEXT_MESSAGE = r"<\|end\|>\s*<\|start\|>\s*assistant\s*"
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|endoftext|eot_id|end|return|END_RESPONSE|end_of_solution)\|>"
    r"|<end_of_turn>|<turn\|>|</s>|<｜end▁of▁sentence｜>"
)
_START_OF_REPLY = re.compile(r"^\s*<\|(?:START_RESPONSE|begin_of_solution)\|>")

OPENS = rf"<\|channel>\s*thought|{_OPENING.pattern}|{_CHANNEL_HEADER}|^analysis(?=[A-Z])"
CLOSES = (
    rf"{_CLOSING.pattern}|(?:{_NEXT_MESSAGE})?(?:{_FINAL_CHANNEL.pattern})"
    rf"|{_NEXT_MESSAGE}(?={_CHANNEL_HEADER})"
)
"""Regular expressions for all that opens a thought, and all that ends one."""
_MARK = re.compile(f"(?P<opens>{OPENS})|{CLOSES}")


def reply_of(response: str) -> str:
    """Return what follows the last thought. A thought that never closes leaves nothing."""
    if _CHANNELS.search(response):
        _, *finals = _FINAL_CHANNEL.split(response)
        response = finals[-1] if finals else ""
    reply = _OPENING.split(_CLOSING.split(response)[-1], maxsplit=1)[0]
    return _START_OF_REPLY.sub("", _END_OF_TURN.split(reply, maxsplit=1)[0])


def thought_of(response: str) -> str:
    """Return the words of every thought, without their marks."""
    return "\n\n".join(_MARK.sub("", response[a:b]).strip() for a, b in thought_spans(response))


def thought_spans(response: str) -> Iterator[tuple[int, int]]:
    """Yield each thought's characters, marks included. One may lack its opening or its closing."""
    start, is_open = 0, False
    for mark in _MARK.finditer(response):
        if not mark["opens"]:
            if start < mark.start() or is_open:
                yield start, mark.end()
            start, is_open = mark.end(), False
        elif not is_open:
            start, is_open = mark.start(), True
    if is_open:
        yield start, len(response)


def mark_left_open(prompt: str) -> str:
    """Return the opening mark that a prompt ends on, so that its response starts in a thought."""
    match = _OPEN_AT_THE_END.search(prompt)
    return match[1] if match else ""


def closing_text(response: str) -> str:
    """Return what takes a cut response on to its reply. That is nothing if it is there already."""
    if "<|channel|>" in response:
        return "" if _FINAL_CHANNEL.search(response) else _rest_of_the_header(response)
    left_open = _OPENING.search(_CLOSING.split(response)[-1])
    return _BY_MARK[left_open[0]].end if left_open else ""


def _rest_of_the_header(response: str) -> str:
    """The cut may fall anywhere among the marks between two messages."""
    tail, whole = "".join(response[-80:].split()), HARMONY.end
    written = max(n for n in range(len(whole)) if tail.endswith(whole[:n]))
    if not written and (header := re.search(r"<\|channel\|>(\w*)$", tail)):
        is_final = "final".startswith(header[1])
        return "final<|message|>"[len(header[1]) :] if is_final else f"<|message|>{whole}"
    return whole[written:]


def family_in(text: str) -> Family | None:
    """Return the family whose marks a response, or a chat template, holds."""
    if _CHANNELS.search(text):
        return HARMONY
    return next((f for f in _PAIRED if f.opening in text or f.closing in text), None)


def without_end_of_turn(response: str) -> str:
    return re.sub(rf"(?:(?:{_END_OF_TURN.pattern})\s*)+$", "", response)


def without_opening(response: str) -> str:
    return re.sub(rf"\A\s*(?:{OPENS})\n?", "", response)


def is_closed_at_the_end(prompt: str) -> bool:
    return bool(re.search(rf"(?:{CLOSES})\s*$", prompt))


def written(text: str, thought: str | None, family: Family) -> str:
    """Return a whole response in this family's marks. Tags that a prompt asked for stay."""
    own = family_in(text)
    if thought is None and own is not None:
        is_bare = own is HARMONY and "<|channel|>" not in text
        if (own is family or own in _TAGS) and not is_bare:
            first = _MARK.search(text)
            return text if first is None or first["opens"] or own is HARMONY else own.start + text
        thought, text = thought_of(text), reply_of(text)
    if thought is None:
        return text
    reply = family.end + text.lstrip("\n") if text.strip() else ""
    return family.start + thought.strip("\n") + reply
