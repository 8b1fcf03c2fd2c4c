"""An assistant's chat message, with its thought in any of the usual places."""

from typing import Any

from pts.errors import PtsError
from pts.ingest.named_records import Record, is_filled, value_of
from pts.ingest.traces.given import Response, text_in, token_ids_in

THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking", "thought")
CUT_REASONS = ("length", "max_tokens", "model_length")

_TEXTS, _THOUGHTS = ("text", "output_text"), ("reasoning", "thinking")


def is_assistants(message: Any) -> bool:
    role = value_of(message, "role") or value_of(message, "from")
    return str(role).lower() in ("assistant", "gpt", "model")


def response_of(message: Record, finish_reason: Any = None, ids: Any = None) -> Response:
    if is_filled(value_of(message, "tool_calls")):
        raise PtsError("its response is a tool call, which cannot be sampled again")
    content = value_of(message, "content") or value_of(message, "value")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    if any(value_of(part, "type") not in (*_TEXTS, *_THOUGHTS) for part in parts):
        raise PtsError("its response holds more than text, or a thought that was withheld")
    if any(value_of(part, "redacted") for part in parts):
        raise PtsError("its thought is redacted, so the text that led to its answer is not known")
    thoughts = [thought_in(part) for part in parts if part["type"] in _THOUGHTS]
    return Response(
        "".join(text_in(part.get("text"), "content") for part in parts if part["type"] in _TEXTS),
        "\n\n".join(filter(None, thoughts)) or thought_in(message),
        token_ids=token_ids_in(ids),
        is_cut=(finish_reason or value_of(message, "finish_reason")) in CUT_REASONS,
    )


def thought_in(record: Record) -> str | None:
    values = (value_of(record, key) for key in THOUGHT_KEYS)
    return next((value for value in values if isinstance(value, str) and value.strip()), None)


def choices_in(reply: Any) -> list[Response]:
    """Read a server's raw reply. A question's options, which go by the same name, give none."""
    choices = value_of(reply, "choices") or value_of(reply, "body.choices")
    return [
        response_of(choice["message"], choice.get("finish_reason"), choice.get("token_ids"))
        for choice in (choices if isinstance(choices, list) else ())
        if isinstance(choice, dict) and isinstance(choice.get("message"), dict)
    ]


def as_prompt(messages: list[Any]) -> list[Any]:
    """Earlier turns go to the model without their thoughts, as chat templates send them."""
    return [
        {"role": "assistant", "content": response_of(message).text}
        if is_assistants(message)
        else message
        for message in messages
    ]
