"""A question with its response: as text, as steps, as chat messages, or as several in a list."""

import re
from dataclasses import dataclass, replace
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.entries import column_name
from pts.ingest.named_records import NamedRecords, Record, is_filled, structure_in, value_of
from pts.ingest.questions import CHAT_KEYS, QUERY_KEYS
from pts.ingest.traces import chat
from pts.ingest.traces.given import Exchange, Format, Response, text_in, token_ids_in
from pts.ingest.traces.rendered import as_asked, turns_in

RESPONSE_KEYS = (
    *("steps", "response", "responses", "completion", "completions", "generation", "generations"),
    *("model_response", "model_output", "generated_text", "trace", "reasoning_trace"),
    *("output", "outputs"),
)
_IDS = ("token_ids", "response_ids", "response_token_ids", "completion_ids", "completion_token_ids")
_PROMPT_IDS = ("prompt_token_ids", "prompt_ids")


def plain_format(records: NamedRecords, response_key: str | None, query_key: str | None) -> Format:
    keys = (records.require([response_key], "--response-key"),) if response_key else RESPONSE_KEYS
    key, has_chat = records.find(keys), records.find(CHAT_KEYS)
    if not key and not has_chat and not records.find(["choices.0.message"]):
        records.require(RESPONSE_KEYS[:4], "--response-key")
    # Each of these two logs the whole prompt as text, whether or not it had a template.
    is_verl = all(records.find([name]) for name in ("input", "output", "score", "step"))
    is_trl = all(records.find([name]) for name in ("prompt", "completion", "advantage"))
    names = {
        "a verl dump": is_verl,
        "a TRL dump": is_trl,
        "OpenR1's parallel lists": column_name(key or "") == "generations",
        "steps": column_name(key or "") == "steps",
        f"responses in {key!r}": key,
        "chat messages": True,
    }
    query_key = query_key or records.find(QUERY_KEYS) or has_chat or "question"
    reader = _Reader(keys, query_key, is_verl or is_trl)
    return Format(next(name for name, fits in names.items() if fits), reader.read)


@dataclass(frozen=True)
class _Reader:
    response_keys: tuple[str, ...]
    query_key: str
    is_rendered: bool

    def read(self, record: Record) -> Exchange:
        # `steps` may also be a count, and then the response is elsewhere.
        keys = (k for k in self.response_keys if k != "steps" or _is_list(value_of(record, k)))
        key = next((key for key in keys if is_filled(value_of(record, key))), None)
        chat_key = next((name for name in CHAT_KEYS if _is_list(value_of(record, name))), None)
        messages = list(structure_in(value_of(record, chat_key)) or ())
        last = messages.pop() if messages and chat.is_assistants(messages[-1]) else None
        raw = chat.choices_in(record)
        responses = _responses(record, key) if key else raw
        if not responses and last:
            responses = [chat.response_of(last, value_of(record, "finish_reason"))]
        if not responses:
            responses = [_described(Response(""), record)]
        taken = {key, chat_key, "choices" if raw else None, *chat.THOUGHT_KEYS, *_IDS, *_PROMPT_IDS}
        taken = {column_name(name) for name in taken if name}
        asked = {name: value for name, value in record.items() if column_name(name) not in taken}
        if messages:
            return Exchange(asked | {self.query_key: chat.as_prompt(messages)}, responses)
        return self._with_its_prompt(record, asked, responses)

    def _with_its_prompt(
        self, record: Record, asked: Record, responses: list[Response]
    ) -> Exchange:
        for key in ("prompt", "input", self.query_key):
            prompt = value_of(asked, key)
            if isinstance(prompt, str) and (self.is_rendered or turns_in(prompt)):
                own, rendered, begun = as_asked(prompt, token_ids_in(_first(record, _PROMPT_IDS)))
                rest = {k: v for k, v in asked.items() if column_name(k) != column_name(key)}
                begun = re.sub(r"<think>\s*</think>\s*", "", begun)
                whole = [replace(r, text=begun + r.text) if begun else r for r in responses]
                return Exchange(rest | {self.query_key: own["question"]}, whole, None, rendered)
        return Exchange(asked, responses)


def _responses(record: Record, key: str) -> list[Response]:
    value, is_steps = value_of(record, key), column_name(key) == "steps"
    # A response may well look like a list itself, so only a column of several is read as one.
    value = structure_in(value) if column_name(key).endswith("s") else value
    if is_steps:
        return [_described(_of_steps(value), record)]
    if isinstance(value, dict):
        return chat.choices_in(value) or [chat.response_of(value)]
    if not isinstance(value, list):
        return [_described(Response(text_in(value, key)), record)]
    if len(value) > 1 and not all(
        isinstance(v, str | None) or chat.is_assistants(v) for v in value
    ):
        raise PtsError(f"its {key} is {brief(value)}, not one response, or a list of them")
    responses = []
    for number, item in enumerate(value):
        own = {
            name: listed[number]
            for name, cell in record.items()
            if name != key and _is_list(cell) and len(listed := structure_in(cell)) == len(value)
            if re.search("correct|complete|finish|score|reward|label|reason|_ids$", name.lower())
        }
        said = chat.response_of(item) if isinstance(item, dict) else Response(text_in(item, key))
        fields = {k: v for k, v in own.items() if k not in (*_IDS, *chat.THOUGHT_KEYS)}
        responses.append(replace(_described(said, own), fields=fields | {"generation": number}))
    return responses


def _of_steps(value: list[Any]) -> Response:
    texts = [text_in(step, "step") for step in value]
    while texts and not texts[-1].strip():
        texts.pop()
    if not all(text.strip() for text in texts):
        raise PtsError("one of its steps is empty, so the later ones would lose their numbers")
    steps = [
        text if text[-1].isspace() or following[0].isspace() else f"{text}\n\n"
        for text, following in zip(texts, [*texts[1:], " "], strict=False)
    ]
    return Response("".join(steps), steps=tuple(steps))


def _described(response: Response, record: Record) -> Response:
    is_cut = _first(record, ("finish_reason", "finish_reasons")) in chat.CUT_REASONS
    return replace(
        response,
        thought=response.thought or chat.thought_in(record),
        token_ids=token_ids_in(_first(record, _IDS)),
        is_cut=is_cut or response.is_cut or value_of(record, "is_reasoning_complete") is False,
    )


def _first(record: Record, keys: tuple[str, ...]) -> Any:
    return next(filter(is_filled, (value_of(record, key) for key in keys)), None)


def _is_list(value: Any) -> bool:
    return isinstance(structure_in(value), list)
