"""Each model family's marks around a thought. What lies between them is never the answer."""

import re

_MARKS = {
    "<think>": "</think>",  # DeepSeek-R1, Qwen3 and 3.5, GLM, Nemotron
    "<|channel>": "<channel|>",  # Gemma 4
    "[THINK]": "[/THINK]",  # Mistral
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<mm:think>": "</mm:think>",  # MiniMax
    "<seed:think>": "</seed:think>",
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    **{f"<{name}>": f"</{name}>" for name in ("thought", "thinking", "reasoning", "scratchpad")},
}
_OPENING = re.compile("|".join(map(re.escape, _MARKS)))
_CLOSING = re.compile("|".join(map(re.escape, _MARKS.values())))
_OPEN_AT_THE_END = re.compile(rf"({_OPENING.pattern})(?:thought)?\s*$")
# gpt-oss thinks in every channel but the final one. Its marks may have been left out in decoding.
_CHANNELS = re.compile(r"<\|channel\|>|^analysis(?=[A-Z])|assistantfinal")
_FINAL_CHANNEL = re.compile(
    r"<\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>|assistantfinal"
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|endoftext|eot_id|end|return|END_RESPONSE|end_of_solution)\|>"
    r"|<end_of_turn>|<turn\|>|</s>|<｜end▁of▁sentence｜>"
)
_START_OF_REPLY = re.compile(r"^\s*<\|(?:START_RESPONSE|begin_of_solution)\|>")


def reply_of(response: str) -> str:
    """Return what follows the last thought. A thought that never closes leaves nothing."""
    if _CHANNELS.search(response):
        _, *finals = _FINAL_CHANNEL.split(response)
        response = finals[-1] if finals else ""
    reply = _OPENING.split(_CLOSING.split(response)[-1], maxsplit=1)[0]
    return _START_OF_REPLY.sub("", _END_OF_TURN.split(reply, maxsplit=1)[0])


def mark_left_open(prompt: str) -> str:
    """Return the opening mark that a prompt ends on, so that its response starts in a thought."""
    match = _OPEN_AT_THE_END.search(prompt)
    return match[1] if match else ""
