"""The outcome of a rollout. One that was cut off is first made to end, and to answer."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pts.ingest.questions import Question
from pts.runners.backend import Asking, Backend, Completion, Request, TokenIds
from pts.runners.grading.behaviour import Judge
from pts.runners.grading.judging import JudgeAtWork
from pts.runners.grading.types import Grader, forcing_of
from pts.runners.models.text import (
    decode,
    decode_after,
    encode_after,
    response_text,
    thinking_opened_by,
)
from pts.runners.prose import first_sentence
from pts.runners.settings import WhenCut
from pts.runners.thinking import closing_text
from pts.schema.ids import derive_seed

ASKS_FOR_THE_ANSWER = "The final answer is"
ROOM_TO_FORCE = 64
"""An automatic budget leaves so much of the window for the closing text and the answer."""

_ROOMS = {"answer": 32, "reply": 512}
_LEAST_ROOM = 8


class Graded(NamedTuple):
    success: bool | None = None
    answer: str | None = None
    forced_text: str | None = None
    judge_reply: str | None = None
    tokens: int = 0
    """Sampled on the way to it."""


@dataclass
class Grade:
    """Of one question's responses. Each distinct text is graded once."""

    grader: Grader
    question: Question
    tokenizer: Any
    prompt: TokenIds
    window: int | None = None
    when_cut: WhenCut = "force"
    judge_backend: Backend | None = None
    _known: dict[bytes, Graded] = field(default_factory=dict)

    def of(self, request: Request, completion: Completion) -> Asking[Graded]:
        generated, is_cut = _generated(request, completion), completion.finish_reason == "length"
        response, forced, tokens = self.response(generated, completion.finish_reason), None, 0
        if is_cut and self.when_cut == "wrong":
            return self._unanswered
        if is_cut and self.when_cut == "force":
            forced, tokens = yield from self._forced(request, generated, response)
        graded = yield from self.of_text(response + (forced or ""))
        return graded._replace(forced_text=forced, tokens=tokens + graded.tokens)

    def again(self, generated: TokenIds, finish_reason: str, forced: str | None) -> Asking[Graded]:
        """Grade a stored rollout. What was forced from it is read only if this would force too."""
        response = self.response(generated, finish_reason)
        if finish_reason == "length" and self.when_cut == "wrong" and forced is None:
            return self._unanswered
        forced = forced if self._wanted(response) else None
        return (yield from self.of_text(response + (forced or "")))._replace(forced_text=forced)

    def of_text(self, response: str) -> Asking[Graded]:
        name = _name(response)
        if name in self._known:
            return self._known[name]
        if isinstance(self.grader, Judge):
            success, reply, tokens = yield from self._judge.verdict(response)
            graded = Graded(success, judge_reply=reply, tokens=tokens)
        else:
            graded = Graded(*self.grader.grade(self.question, response))
        self._known[name] = graded._replace(tokens=0)
        return graded

    def preview(self, request: Request, completion: Completion) -> None:
        """Grade it while its batch goes on, if that takes no model."""
        if completion.finish_reason == "stop" and not isinstance(self.grader, Judge):
            next(self.of(request, completion), None)

    def remember(self, request: Request, completion: Completion, graded: Graded) -> None:
        """A resumed run asks its judge just what an uninterrupted one would."""
        if isinstance(self.grader, Judge):
            response = self.response(_generated(request, completion), completion.finish_reason)
            self._known[_name(response + (graded.forced_text or ""))] = graded._replace(
                forced_text=None, tokens=0
            )

    def response(self, generated: TokenIds, finish_reason: str) -> str:
        """Return what the grader reads: it opens with any mark that the prompt leaves open."""
        text = response_text(self.tokenizer, generated, finish_reason)
        whole = decode(self.tokenizer, generated) if self.question.stops else ""
        ends = [whole.index(stop) for stop in self.question.stops if stop in whole]
        return self._opening + (whole[: min(ends)] if ends else text)

    def stopped(self, before: TokenIds, completion: Completion) -> Completion:
        """End it on the token that completes one of the question's stop texts."""
        if not self.question.stops:
            return completion
        ids = tuple(map(int, completion.token_ids))

        def has_stopped(count: int) -> bool:
            text = decode(self.tokenizer, before + ids[:count])
            return any(stop in text for stop in self.question.stops)

        count = bisect_left(range(len(ids) + 1), True, key=has_stopped)
        if count > len(ids):
            return completion
        return Completion(ids[:count], completion.token_probs[:count], "stop")

    @property
    def _unanswered(self) -> Graded:
        return Graded(False if getattr(self.grader, "judges_success", True) else None)

    @cached_property
    def _opening(self) -> str:
        return thinking_opened_by(self.tokenizer, self.prompt)

    @cached_property
    def _judge(self) -> JudgeAtWork:
        assert isinstance(self.grader, Judge) and self.judge_backend
        return JudgeAtWork(self.grader, self.question, self.judge_backend)

    def _wanted(self, response: str) -> str | None:
        forcing = forcing_of(self.grader)
        return forcing.in_a_thought if closing_text(response) else forcing.in_a_reply

    def _forced(
        self, request: Request, generated: TokenIds, response: str
    ) -> Asking[tuple[str | None, int]]:
        """Return the text that ends the response, and how many tokens that took."""
        closing, wanted = closing_text(response), self._wanted(response)
        if wanted is None:
            return None, 0
        text = (closing or "\n\n") + ASKS_FOR_THE_ANSWER if wanted == "answer" else closing
        suffix = encode_after(self.tokenizer, (self.prompt + generated)[-4:], text)
        # Where the budget fills the window, the rollout's last tokens give way.
        free = (self.window or 2**31) - len(self.prompt) - len(suffix)
        if free < _LEAST_ROOM:
            return None, 0
        kept = generated[: free - _LEAST_ROOM]
        following = request.after(kept, min(_ROOMS[wanted], free - len(kept)))
        ids, _, reason = yield replace(
            following, suffix=suffix, seed=derive_seed(request.seed, text)
        )
        said = decode_after(self.tokenizer, suffix, ids[: -1 if reason == "stop" else None])
        return text + (first_sentence(said) if wanted == "answer" else said), len(ids)


def _generated(request: Request, completion: Completion) -> TokenIds:
    return (*request.prefix.generated_ids, *map(int, completion.token_ids))


def _name(response: str) -> bytes:
    return hashlib.sha256(response.encode("utf-8", "surrogatepass")).digest()
