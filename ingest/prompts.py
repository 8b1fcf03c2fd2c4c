"""Puts a question together from its record's columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pts.errors import PtsError, brief
from pts.ingest.answers import answers_of
from pts.ingest.entries import column_name
from pts.ingest.named_records import NamedRecords, Record, is_filled, structure_in, value_of

BEFORE_THE_QUESTION = (
    "task_prefix",
    *("instruction", "instructions", "context", "contexts", "passage", "passages", "paragraph"),
    *("article", "story", "body", "document", "premise", "premises", "scenario", "narrative"),
)
AFTER_THE_QUESTION = ("input",)
SYSTEM_KEYS = ("system", "system_prompt", "system_message")

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}
# As in str.format, but the braces of \boxed{x} are LaTeX's.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\\[a-zA-Z]+\{(?!\{)[^{}]*\}|\{([^\W\d][\w .-]*)\}")


class Message(NamedTuple):
    role: str
    content: str


class Conversation(NamedTuple):
    history: tuple[Message, ...]
    query: str
    """The user's last message."""
    reply: str | None = None
    """The assistant's message after it, which is never sent."""


def conversation_in(value: Any, key: str) -> Conversation:
    """Read a question that is text, or a list of chat messages."""
    listed = structure_in(value)
    if not _is_chat(listed):
        value = value.get("stem", value) if isinstance(value, dict) else value
        if not is_filled(value):
            raise PtsError(f"its {key} is empty")
        if not isinstance(value, str):
            raise PtsError(f"its {key} is {brief(value)}, not text; give one question per record")
        return Conversation((), value)
    messages = [_message(item) for item in listed]
    reply = messages.pop().content if messages[-1].role == "assistant" else None
    if not messages or messages[-1].role != "user" or not messages[-1].content.strip():
        raise PtsError(f"its {key} does not end on a message from the user")
    return Conversation(tuple(messages[:-1]), messages[-1].content, reply)


def joined(query: str, record: Record, columns: Sequence[str]) -> str:
    """Return the question with each of these columns that it does not hold already."""
    before, after = list[str](), list[str]()
    for column in columns:
        text = text_of(value_of(record, column))
        if not text or _holds(query, text):
            continue
        if column_name(column) not in AFTER_THE_QUESTION:
            before.append(text)
        elif _holds(text, query.strip()):
            query = text
        else:
            after.append(text)
    return "\n\n".join([*before, query, *after])


def names_in(template: str) -> list[str]:
    return [match[1] for match in _PLACEHOLDER.finditer(_unescaped(template)) if match[1]]


def filled(template: str, record: Record, known: Mapping[str, str]) -> str:
    """Fill each `{column}`. `known` has the text of those that are not read as they stand."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0] if match[0] in ("{{", "}}") else match[0]
        name = column_name(match[1])
        return known[name] if name in known else text_of(value_of(record, match[1]))

    return _PLACEHOLDER.sub(value, _unescaped(template))


def text_of(value: Any) -> str:
    """Return a cell as text. The parts of a list or an object each get a line."""
    lists = list(value.values()) if isinstance(value, dict) else []
    if lists and all(isinstance(own, list) and len(own) == len(lists[0]) for own in lists):
        value = [list(row) for row in zip(*lists, strict=True)]  # titles beside their texts
    if isinstance(value, dict):
        value = [f"{key}: {text}" for key, own in value.items() if (text := text_of(own))]
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    return "".join(answers_of(value))


def fuller_prompt(records: NamedRecords, query_key: str) -> str | None:
    """Return a `prompt` column of chat messages, which is what a model was to see of a question."""
    key = records.find(["prompt"])
    if key is None or key == query_key:
        return None
    pairs = list(zip(records.values(query_key), records.values(key), strict=True))
    if all(_is_chat(structure_in(prompt)) for _, prompt in pairs):
        return key
    if any(
        text_of(own) != text_of(prompt) and text_of(own) in text_of(prompt) for own, prompt in pairs
    ):
        raise PtsError(
            f"in {records.name}, {key!r} holds {query_key!r} and more; "
            "say which of them to send with --query-key"
        )
    return None


def _holds(text: str, part: str) -> bool:
    """A short part must be whole words there, unlike the 5 of 15."""
    return part in text and (
        len(part) > 50 or bool(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text))
    )


def _unescaped(template: str) -> str:
    r"""A shell passes `\n` as two characters. LaTeX's `\neq` and `\nu` stay."""
    return re.sub(r"\\n(?!(?:eq?|u|ot|abla)\b)", "\n", template)


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and (value_of(item, "role") or value_of(item, "from")) is not None


def _message(item: Record) -> Message:
    role = str(value_of(item, "role") or value_of(item, "from")).lower()
    content = value_of(item, "content") or value_of(item, "value") or ""
    if isinstance(content, list) and all(
        value_of(p, "type") in ("text", "input_text") for p in content
    ):
        content = "\n".join(str(value_of(part, "text")) for part in content)
    if not isinstance(content, str) or is_filled(value_of(item, "tool_calls")):
        raise PtsError(f"its {role} message holds more than text, such as an image or a tool call")
    return Message(_ROLES.get(role, role), content)
