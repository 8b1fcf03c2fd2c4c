"""One rollout from a server, whole or not at all. Asking again keeps the seed."""

import asyncio
from array import array
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pts.errors import PtsError
from pts.runners.backend import UNKNOWN_PROB, Completion, Request, TokenIds
from pts.runners.backends.openai.client import Connection, ServerError
from pts.runners.backends.openai.model import ServedModel
from pts.runners.backends.openai.probabilities import sampled_prob, truncated
from pts.runners.backends.openai.replies import LLAMA_CPP, Reply, ShortReplyError, request_body
from pts.runners.models.text import decode, encode_after
from pts.runners.observer import Observer
from pts.runners.settings import SamplingSettings
from pts.schema.ids import derive_seed

PLAIN = SamplingSettings(temperature=1, top_k=0, top_p=1, min_p=0)

_MOST_LISTED = 20
"""vLLM's own limit, unless it is raised."""
_LISTED_IN_A_CHARACTER = 512
_LEAST_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Server:
    """What was found out about it at the start."""

    kind: str
    model: str
    weights: Any
    """Whatever it says of them."""
    context_window: int | None
    slots: int | None = None
    streams: bool = True
    gives_ids: bool = True
    gives_lists: bool = False
    probs: Literal["sampled", "tempered", "raw"] | None = None
    """After truncation, after temperature alone, or before both."""

    def reports_sampled(self, sampling: SamplingSettings) -> bool:
        is_whole = not sampling.top_k and sampling.top_p == 1 and not sampling.min_p
        is_tempered = self.probs == "tempered" or (
            self.probs == "raw" and sampling.temperature == 1
        )
        return self.probs == "sampled" or (is_whole and is_tempered)

    def tells_probs(self, sampling: SamplingSettings) -> bool:
        is_listed = bool(self.probs) and self.gives_lists
        return is_listed or self.reports_sampled(sampling) or not sampling.temperature


class Fingerprint(NamedTuple):
    """The probability of the likeliest token after some fixed texts."""

    contexts: tuple[TokenIds, ...] = ()
    probs: tuple[float, ...] = ()
    noise: float = 0
    """How far two askings differed."""

    def as_stored(self) -> dict[str, Any]:
        return {"probs": [round(prob, 4) for prob in self.probs], "noise": round(self.noise, 4)}

    def matches(self, stored: dict[str, Any], slack: float = 1) -> bool:
        allowed = slack * (_LEAST_DIFFERENCE + 3 * max(self.noise, stored["noise"]))
        return bool(np.abs(np.subtract(self.probs, stored["probs"])).mean() <= allowed)


class _BrokenTextError(Exception):
    """llama.cpp cannot send output that is not UTF-8. `args[0]` is the reply before it."""


class ServerSampler:
    def __init__(
        self,
        connection: Connection,
        server: Server,
        model: ServedModel,
        retries: int,
        observer: Observer,
    ) -> None:
        self.server, self.fingerprint, self.weight_version = server, Fingerprint(), None
        self._connection, self._model, self._retries = connection, model, retries
        self._observer, self._checking = observer, asyncio.Lock()
        # llama.cpp chooses its own stop tokens, among the special ones.
        self._may_stop = model.stop_ids | set(model.tokenizer.added_tokens_decoder)

    async def complete(self, request: Request) -> Completion:
        ids, probs, seed, is_broken = array("i"), array("f"), request.seed, False
        while len(ids) < request.room:
            context = _Context(request, ids)
            if is_broken or self._is_inside_a_character(context):
                token, prob = await self._draw_here(
                    context(), request.sampling, derive_seed(seed, len(ids))
                )
                ids.append(token)
                probs.append(prob)
                if token in self._model.stop_ids:
                    return Completion(ids, probs, "stop")
                is_broken = False
                continue
            try:
                reply = await self._rest(
                    request, context, derive_seed(seed, len(ids)) if ids else seed
                )
            except _BrokenTextError as error:
                reply, is_broken = self._with_hidden(error.args[0], context()), True
                self._observer.warn(
                    "llama.cpp cannot send bytes that are not text, so such a token is drawn again."
                )
            ids, probs = ids + reply.ids, probs + reply.probs
            if not is_broken:
                return Completion(ids, probs, "stop" if reply.finish_reason == "stop" else "length")
        return Completion(ids, probs, "length")

    async def ask(
        self,
        context: Callable[[], TokenIds],
        sampling: SamplingSettings,
        *,
        room: int,
        seed: int,
        listed: int = 1,
    ) -> Reply:
        """Return a whole reply. Its context is built only when it is sent, as many may wait."""
        server, lengths = self.server, []

        async def attempt() -> Reply:
            ids, reply = context(), Reply(keeps_lists=listed > 1)
            options: Any = {
                "room": room,
                "seed": seed,
                "listed": listed,
                "stops": self._model.stop_ids,
            }
            body = request_body(server.kind, ids, sampling, **options) | {"model": server.model}
            if server.streams:
                body |= {"stream": True, "stream_options": {"include_usage": True}}
            try:
                path = "/completion" if server.kind == LLAMA_CPP else "/v1/completions"
                await self._connection.send(path, body, reply.hear)
            except ServerError as error:
                if server.kind == LLAMA_CPP and error.status == 500 and _is_about_text(error):
                    raise _BrokenTextError(reply) from None
                raise
            lengths.append(reply.sampled)
            return self._whole(reply, ids, room, is_capped=lengths[-3:] == [reply.sampled] * 3)

        reply: Reply = await self._retried(attempt)
        return reply

    async def fetch(self, path: str, body: Any = None) -> Any:
        replies: list[Any] = []
        await self._retried(lambda: self._connection.send(path, body, replies.append))
        return replies[-1]

    async def likeliest(self, context: TokenIds) -> float:
        reply = await self.ask(lambda: context, PLAIN, room=1, seed=0, listed=2)
        return next((listed[0] for listed in reply.lists if listed), next(iter(reply.probs), 0.0))

    async def _retried(self, attempt: Callable[[], Any]) -> Any:
        places, failures, crowd, is_again = self._connection.places, 0, 1, False
        while True:
            try:
                async with places.taken(is_again=is_again) as crowd:
                    return await attempt()
            except ShortReplyError as error:
                problem = ServerError(f"the server's reply was short on each try: {error}", pause=0)
            except ServerError as error:
                problem = error
            is_crowded, is_again = problem.is_overload and crowd > 1, True
            if is_crowded:
                places.shrink(crowd)
            elif not problem.may_pass or failures == self._retries:
                raise problem
            await asyncio.sleep(problem.seconds_before(failures))
            failures += not is_crowded

    async def _rest(self, request: Request, context: "_Context", seed: int) -> Reply:
        server, sampling = self.server, request.sampling
        is_worked_out = server.tells_probs(sampling) and not server.reports_sampled(sampling)
        listed = _MOST_LISTED if is_worked_out and request.needs_probs else 1
        room = request.room - len(context.drawn)
        reply = await self.ask(context, sampling, room=room, seed=seed, listed=listed)
        await self._refuse_other_weights(reply)
        if not reply.ids and not server.gives_ids:
            reply.ids.extend(encode_after(self._model.tokenizer, context(), "".join(reply.text)))
            reply.ids.extend([self._end_token()] * (reply.finish_reason == "stop"))
        self._observer.count_tokens(reply.sampled or 0)
        probs = [UNKNOWN_PROB if sampling.temperature else 1.0] * len(reply.ids)
        if server.gives_ids and server.reports_sampled(sampling) and sampling.temperature:
            probs = np.minimum(reply.probs, 1).tolist()
            if (
                server.kind == LLAMA_CPP
                and request.needs_probs
                and not all(probs)
                and not reply.hidden
            ):
                self._observer.warn(
                    "The server gives no probability for a token that its draft supplied, so the "
                    "search takes more rollouts. Without speculative decoding it would not."
                )
        elif listed > 1 and sampling.temperature:
            is_tempered = server.probs == "tempered"
            for at, (prob, own) in enumerate(zip(reply.probs, reply.lists, strict=False)):
                probs[at] = sampled_prob(prob, own[:listed], sampling, is_tempered=is_tempered)
        reply.probs = array("f", probs)
        return reply

    def _whole(self, reply: Reply, context: TokenIds, room: int, *, is_capped: bool) -> Reply:
        count, reason, ids = reply.sampled, reply.finish_reason, reply.ids
        if count is None or reason not in ("stop", "length"):
            raise ShortReplyError(f"its finish_reason is {reason}")
        if reply.prompt_length != len(context):
            raise PtsError(
                f"the server read a prompt of {len(context)} tokens as {reply.prompt_length}; "
                "it must take token ids as they are"
            )
        if not 0 < count <= room or (reason == "length" and count < room):
            is_full = len(context) + count + 1 >= (self.server.context_window or np.inf)
            cause = (
                "its context is full"
                if is_full
                else "it has a cap of its own, or a smaller context than it lists"
            )
            problem = f"ends after {count} of {room} tokens"
            if is_capped and count < room:
                raise PtsError(
                    f"the server {problem} each time: {cause}. "
                    "Raise that, or lower --max-new-tokens"
                )
            raise ShortReplyError(f"it {problem}")
        if ids and not 0 <= min(ids) <= max(ids) < self._model.vocabulary:
            raise PtsError("the server sampled a token that --model does not have")
        if not ids and self.server.kind != LLAMA_CPP:
            if self.server.gives_ids and self.fingerprint.probs:
                raise PtsError("the server has stopped returning token ids; is it the same one?")
            return reply
        if reason == "stop" and ids[-1] not in self._may_stop:
            if len(ids) != count - 1:
                raise ShortReplyError("it stops with no stop token")
            ids.append(self._end_token())
            reply.probs.append(UNKNOWN_PROB)
        if self.server.kind != LLAMA_CPP and not len(ids) == len(reply.probs) == count:
            raise ShortReplyError(f"it has {len(ids)} token ids for {count} tokens")
        return self._with_hidden(reply, context)

    def _with_hidden(self, reply: Reply, context: TokenIds) -> Reply:
        for at, text in reversed(reply.hidden):
            self._observer.warn(
                "The server leaves out ids within a character of several tokens. Such characters "
                "are encoded again here, and their token_probs are null."
            )
            own = encode_after(self._model.tokenizer, (*context[-4:], *reply.ids[:at])[-4:], text)
            reply.ids[at : at + 1] = array("i", own)
            reply.probs[at : at + 1] = array("f", [UNKNOWN_PROB] * len(own))
        return reply

    def _is_inside_a_character(self, context: "_Context") -> bool:
        if self.server.kind != LLAMA_CPP:
            return False
        return decode(self._model.tokenizer, context()[-4:]).endswith("\ufffd")

    async def _draw_here(
        self, context: TokenIds, sampling: SamplingSettings, seed: int
    ) -> tuple[int, float]:
        """Draw from llama.cpp's list of next tokens, while it is made to write one that is text."""
        body = {
            "prompt": context,
            "n_predict": 1,
            "n_probs": _LISTED_IN_A_CHARACTER,
            "temperature": 0,
        }
        reply = await self.fetch(
            "/completion", body | {"grammar": 'root ::= "a"', "cache_prompt": True}
        )
        listed = reply["completion_probabilities"][0]["top_logprobs"]
        logs = np.array([entry["logprob"] for entry in listed])
        weights = np.exp((logs - logs[0]) / (sampling.temperature or 1e-9))
        probs = truncated(weights, 0, sampling)[0]
        probs /= probs.sum()
        chosen = np.random.default_rng(seed).choice(len(probs), p=probs)
        self._observer.count_tokens(1)
        return listed[chosen]["id"], float(probs[chosen])

    async def _refuse_other_weights(self, reply: Reply) -> None:
        """A server that was down may have come back with other weights under the same name."""
        is_same = reply.weight_version == self.weight_version
        async with self._checking if self._connection.was_down else nullcontext():
            if self._connection.was_down and is_same:
                now = [await self.likeliest(context) for context in self.fingerprint.contexts]
                # It is under load now, which adds to the noise.
                is_same = self.fingerprint.matches({"probs": now, "noise": 0}, slack=10)
                self._connection.was_down = not is_same
        if not is_same:
            raise PtsError("the server's weights have changed during the run; repeat the command")

    def _end_token(self) -> int:
        """Stands for a stop token that the server counted and did not name."""
        eos: int | None = self._model.tokenizer.eos_token_id
        return min(self._model.stop_ids) if eos is None else eos


@dataclass
class _Context:
    request: Request
    drawn: "array[int]"

    def __call__(self) -> TokenIds:
        return (*self.request.context, *self.drawn)


def _is_about_text(error: ServerError) -> bool:
    return any(
        words in str(error).lower() for words in ("failed to parse", "does not match", "utf-8")
    )
