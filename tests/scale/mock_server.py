"""A loopback server for a Markov chain of words, in the shapes that real servers document."""

import asyncio
import json
import math
import random
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

FAULTS = ("429", "500", "stall", "no_choice", "abort", "cut_length", "lost_ids", "cut_json")
ORDERS = {"vllm": ("min_p", "top_k", "top_p"), "sglang": ("top_p", "top_k", "min_p")}


class Token(NamedTuple):
    id: int
    prob: float
    """As this server reports it."""
    listed: dict


def shaped(options, temperature, cuts=()):
    """Return the words' probabilities, likeliest first. `cuts` are (name, value) in their order."""
    ranked = sorted(options.items(), key=lambda option: -option[1])
    ranked = [(w, p ** (1 / temperature)) for w, p in ranked] if temperature else ranked[:1]
    for name, value in cuts:
        weights = [p for _, p in ranked]
        kept = {
            "top_k": value if value > 0 else len(ranked),
            "top_p": sum(sum(weights[:n]) < value * sum(weights) for n in range(len(ranked))),
            "min_p": sum(p >= value * weights[0] for p in weights),
        }
        ranked = ranked[: kept[name]]
    return {word: p / sum(p for _, p in ranked) for word, p in ranked}


class MockServer:
    """`style` is vllm, vllm_processed, vllm_old (ids as names), sglang, sglang_old (no ids) or
    llamacpp. Any attribute of the class can be set for one server."""

    key, has_tokenize, weight_version = None, True, None
    fault_rate, faults = 0.0, FAULTS
    slots, token_seconds, tokens_in_an_event = 1024, 0.0, 1
    most_delay = 0.0
    """Each reply waits up to so long, which shuffles them."""
    token_cap = math.inf
    drafts = False
    """Whether all but a reply's first token come from a draft, with a made-up probability."""
    fit_together = math.inf
    """More requests than this overfill the one context that the slots share."""

    def __init__(self, chain, style="vllm_processed", **options):
        vars(self).update(options)
        self.chain, self.words, self.style = chain, list(chain), style
        self.ids = {word: number for number, word in enumerate(chain)}
        self.card = {"id": "markov", "owned_by": style.split("_")[0], "max_model_len": 64}
        self.requests, self.injected, self.chance = [], Counter(), random.Random(0)
        self.in_flight = self.most_in_flight = 0
        self.busy = []
        """When each request took its slot, and when it left it."""
        self.socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/v1"

    def __enter__(self):
        self._loop, self._ending = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ending.set)
        self._thread.join()
        self._loop.close()

    def encode(self, text):
        return [self.ids.get(word, self.ids["<unk>"]) for word in text.split()]

    def options(self, context):
        return self.chain[self.words[context[-1]]]

    def fault_of(self, body):
        is_faulty = self.chance.random() < self.fault_rate
        return self.faults[self.injected.total() % len(self.faults)] if is_faulty else ""

    def draw(self, prompt, body, room):
        order = body.get("samplers", ())[1:] or ORDERS[self.card["owned_by"]]
        cuts = [(name, body[name]) for name in order if name in body]
        temperature, chance = body.get("temperature", 1), random.Random(body.get("seed"))
        context, tokens = list(prompt), []
        while len(tokens) < room and not (tokens and self.words[tokens[-1].id] == "<eos>"):
            options = self.options(context)
            shown = drawn = shaped(options, temperature, cuts)
            if self.style not in ("vllm_processed", "llamacpp"):
                shown = shaped(options, (temperature or 1) if self.style == "sglang" else 1)
            (word,) = chance.choices(list(drawn), list(drawn.values()))
            listed = list(shown.items())[: body.get("logprobs") or body.get("n_probs")]
            context.append(self.ids[word])
            tokens.append(Token(context[-1], shown[word], dict(listed)))
        return tokens

    async def _serve(self):
        self._slots, app = asyncio.Semaphore(self.slots), web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, self.socket, backlog=1024).start()
        await self._ending.wait()
        await runner.cleanup()

    async def _answer(self, request):
        given, is_llama = request.headers.get("Authorization"), self.style == "llamacpp"
        if self.key and given != f"Bearer {self.key}":
            return _json({"error": f"{given} is not the key"}, 401)
        if request.method == "GET":
            return _json({"data": [self.card], "total_slots": self.slots})
        body = await request.json()
        if request.path == "/tokenize" and self.has_tokenize:
            return _json({"tokens": self.encode(body["content" if is_llama else "prompt"])})
        if request.path != ("/completion" if is_llama else "/v1/completions"):
            return _json({"detail": "Not Found"}, 404)
        if body.get("top_k") == 0:
            return _json({"message": "top_k must be -1 (disable) or at least 1"}, 400)
        self.requests.append(body)
        fault = self.fault_of(body)
        self.injected.update(filter(None, [fault]))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(30 if fault == "stall" else self.chance.random() * self.most_delay)
            async with self._slots:
                taken_at = time.monotonic()
                response = await self._complete(request, body, fault)
                self.busy.append((taken_at, time.monotonic()))
                return response
        finally:
            self.in_flight -= 1

    async def _complete(self, request, body, fault):
        if fault.isdigit():
            return _json({"error": {"message": "busy"}}, int(fault))
        if self.in_flight > self.fit_together:
            self.injected["overfull"] += 1
            return _json({"error": {"message": "Context size has been exceeded."}}, 500)
        prompt = self.encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
        room = min(body.get("max_tokens") or body["n_predict"], self.token_cap)
        tokens = self.draw(prompt, body, room)
        reason = "stop" if self.words[tokens[-1].id] == "<eos>" else "length"
        if fault in ("abort", "cut_length"):
            tokens, reason = tokens[:-2], fault.removeprefix("cut_")
        size = self.tokens_in_an_event if body.get("stream") else max(1, len(tokens))
        parts = [tokens[start : start + size] for start in range(0, len(tokens), size)] or [[]]
        shape = self._llama_events if self.style == "llamacpp" else self._openai_events
        events = shape(body, prompt, parts, reason, len(tokens) + 2 * (fault == "lost_ids"))
        if fault == "no_choice":
            events = [event | {"choices": []} for event in events]
        if not body.get("stream"):
            first, last = events
            return _json(last | first)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        due = time.monotonic()
        with suppress(ConnectionError):  # the client has given up
            await response.prepare(request)
            for number, event in enumerate(events):
                due += self.token_seconds * size * (number < len(parts))
                await asyncio.sleep(due - time.monotonic())
                line = f"data: {json.dumps(event)}"[: 40 if fault == "cut_json" else None]
                await response.write(f"{line}\n\n".encode())
        return response

    def _openai_events(self, body, prompt, parts, reason, count):
        for part in parts:
            words, ids = [self.words[token.id] for token in part], [token.id for token in part]
            as_ids = self.style.startswith("vllm") and body.get("return_tokens_as_token_ids")
            choice = {
                "text": "".join(f" {word}" for word in words if word != "<eos>"),
                "finish_reason": reason if part is parts[-1] else None,
                "logprobs": {
                    "tokens": [f"token_id:{i}" for i in ids] if as_ids else words,
                    "token_logprobs": [math.log(token.prob) for token in part],
                    "top_logprobs": [
                        {word: math.log(p) for word, p in token.listed.items()} for token in part
                    ],
                },
            }
            if self.style.endswith("old"):
                del choice["logprobs"]["top_logprobs"]
            elif body.get("return_token_ids"):
                choice |= {
                    "token_ids": ids,
                    "prompt_token_ids": prompt if part is parts[0] else None,
                }
            yield {"choices": [choice], "metadata": {"weight_version": self.weight_version}}
        yield {"choices": [], "usage": {"prompt_tokens": len(prompt), "completion_tokens": count}}

    def _llama_events(self, body, prompt, parts, reason, count):
        counts = {"tokens_evaluated": len(prompt), "tokens_predicted": 0}
        for (token,) in parts:
            entry = {"prob": token.prob, "top_probs": [{"prob": p} for p in token.listed.values()]}
            if self.drafts and counts["tokens_predicted"]:
                entry = {"prob": 1.0, "top_probs": []}
            counts["tokens_predicted"] += 1
            own = {"tokens": [token.id], "content": f" {self.words[token.id]}"}
            yield counts | own | {"stop": False, "completion_probabilities": [entry]}
        yield counts | {"stop": True, "stop_type": "eos" if reason == "stop" else "limit"}


def _json(content, status=200):
    return web.json_response(content, status=status, headers={"retry-after-ms": "1"})
