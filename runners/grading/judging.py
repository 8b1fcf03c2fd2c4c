"""Asks a judge's model for a verdict. It answers greedily, and all but yes or no is a failure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pts.errors import brief
from pts.ingest.questions import Question
from pts.runners.backend import Asking, Backend, Prefix, Request, Run, TokenIds, backend_named
from pts.runners.grading.behaviour import Judge
from pts.runners.grading.finding.reading import answering_part, final_answer
from pts.runners.grading.finding.yes_or_no import YesOrNo
from pts.runners.grading.types import UndecidableError
from pts.runners.models.text import (
    decode_after,
    encode_after,
    encode_prompt,
    response_text,
    thinking_opened_by,
)
from pts.runners.observer import Observer
from pts.runners.settings import BackendSettings, Behaviour, SamplingSettings
from pts.runners.thinking import closing_text, reply_of

_AT_ONCE = re.compile(r"(?i)\W*(yes|no)\W*?(?:[.,!:;\n]|$)")
_ASKS_AGAIN = "Answer (yes or no):"
_FIRST_ROOM, _REPLY_ROOM, _THOUGHT_ROOM, _SPARE = 4, 128, 8192, 32
_ANY_DAY = datetime(2025, 1, 1)
"""Some templates print the date, on which no verdict is to depend."""


class _OnAnotherServer(BackendSettings):
    """One server's key is never sent to another."""

    key_variable: ClassVar[str] = "PTS_JUDGE_API_KEY"


def open_judge(settings: Behaviour, own: dict[str, Any], observer: Observer) -> Backend:
    """`own` are the settings of the command, whose model stands in for an unnamed judge."""
    url = settings.judge_base_url
    name = settings.judge_backend or ("openai" if url else "local")
    kept = ("trust_remote_code", *(("request_timeout", "max_retries") if url else ("device",)))
    values = {key: own.get(key) for key in kept} | {
        "model": settings.judge_model or own.get("model"),
        "revision": None if settings.judge_model else own.get("revision"),
        "backend": name,
        "base_url": url,
        "served_model": settings.judge_served_model,
    }
    is_another = own.get("base_url") and urlsplit(own["base_url"])[:2] != urlsplit(url or "")[:2]
    kind = _OnAnotherServer if is_another else BackendSettings
    backend = backend_named(name, {})(kind.taken_from(values), observer)
    backend.batch_size = 32 if backend.is_lockstep else backend.usual_batch_size(_greedy(1), 0)
    return backend


def judge_identity(backend: Backend, runs: Sequence[Run]) -> dict[str, Any]:
    """A served judge is known again from the runs that it judged."""
    earlier = (run["settings"].get("judged_by") for run in runs)
    known = [{"model_revision": own["model_revision"], "settings": own} for own in earlier if own]
    return backend.identity(known)


@dataclass
class JudgeAtWork:
    judge: Judge
    question: Question
    backend: Backend
    _asking: dict[tuple[TokenIds, int], Request] = field(default_factory=dict)

    def verdict(self, response: str) -> Asking[tuple[bool, str, int]]:
        """Return the verdict, the judge's words, and the tokens that no other rollout paid for."""
        model, prompt = self.backend.model, self._prompt(response)
        free = (model.context_window or 2**31) - len(prompt) - _SPARE
        if free <= _FIRST_ROOM:
            raise UndecidableError(f"a response does not fit the window of {model.model_id}")
        opening = thinking_opened_by(model.tokenizer, prompt)
        ids, reason, cost = yield from self._ask(prompt, _FIRST_ROOM)
        text = opening + response_text(model.tokenizer, ids, reason)
        if not (said := _leading(text)) and reason == "length":
            room = min(free - len(ids), _THOUGHT_ROOM if closing_text(text) else _REPLY_ROOM)
            more, reason, tokens = yield from self._ask(prompt + ids, room)
            ids, cost = ids + more, cost + tokens
            text = opening + response_text(model.tokenizer, ids, reason)
        if not said and reason == "stop":
            said = final_answer(answering_part(text), YesOrNo(""))
        if not said:
            context = prompt + ids[: -1 if reason == "stop" else None]
            again = (closing_text(text) or "\n\n") + _ASKS_AGAIN
            context += encode_after(model.tokenizer, context[-4:], again)
            ids, reason, tokens = yield from self._ask(context, _FIRST_ROOM)
            last = decode_after(model.tokenizer, context, ids[: -1 if reason == "stop" else None])
            text, cost, said = text + again + last, cost + tokens, _leading(last)
        if not said:
            raise UndecidableError(f"the judge said neither yes nor no, but {brief(text)}")
        return said.lower() in ("yes", "true"), text, cost

    def _prompt(self, response: str) -> TokenIds:
        tokenizer, question = self.backend.model.tokenizer, self.question
        turns = [f"{message.role}: {message.content}" for message in question.history]
        texts = {
            "query": "\n\n".join([*turns, f"user: {question.query}"]) if turns else question.query,
            "response": self.judge.part_of(response),
        }
        # A mark of the judge's own in these texts must not end its turn, or open its thought.
        for mark in (str(token) for token in tokenizer.added_tokens_decoder.values()):
            if mark.startswith(("<", "[")):
                texts = {k: t.replace(mark, f"{mark[0]} {mark[1:]}") for k, t in texts.items()}
        asked = re.sub(r"\{(query|response)\}", lambda m: texts[m[1]], self.judge.template)
        use_chat = bool(getattr(tokenizer, "chat_template", None))
        return encode_prompt(
            tokenizer, asked, use_chat=use_chat, system_prompt=None, today=_ANY_DAY
        )

    def _ask(self, context: TokenIds, room: int) -> Asking[tuple[TokenIds, str, int]]:
        """Equal responses that wait together share one request."""
        own = Request(context, Prefix(), 0, _greedy(room), backend=self.backend)
        ids, _, reason = yield self._asking.setdefault((context, room), own)
        is_first = self._asking.pop((context, room), None) is not None
        return tuple(map(int, ids)), reason, len(ids) * is_first


def _greedy(room: int) -> SamplingSettings:
    return SamplingSettings(temperature=0, max_new_tokens=room)


def _leading(text: str) -> str | None:
    match = _AT_ONCE.match(reply_of(text))
    return match[1] if match else None
