"""A loopback server for a Markov-chain checkpoint, in the shapes that real servers document."""

import json
import math
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pts.runners.backend import SamplingSettings
from pts.runners.backends.local.distribution import next_tokens

FAULTS = ("429", "500", "stall", "no_choice", "abort", "cut_length", "lost_ids", "cut_json")


class MockServer(ThreadingHTTPServer):
    """`style` is vllm, vllm_processed, vllm_old (ids as names), sglang or sglang_old (no ids)."""

    request_queue_size = 256

    def __init__(self, model, style="vllm_processed", *, fault_rate=0.0, faults=FAULTS, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.style, self.key, self.has_tokenize = model, style, key, True
        self.card = {"id": "markov", "owned_by": style.split("_")[0], "max_model_len": 64}
        self.fault_rate, self.faults, self.injected = fault_rate, faults, Counter()
        self.requests, self.in_flight, self.most_in_flight = [], 0, 0
        self.lock, self.chance = threading.Lock(), random.Random(0)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._next = cache(lambda token, settings: next_tokens(model, (token,), settings))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def encode(self, text):
        return self.model.tokenizer(text)["input_ids"]

    def complete(self, body):
        prompt = self.encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
        names = ("temperature", "top_k", "top_p", "min_p")
        drawn = SamplingSettings(**{name: max(0, body.get(name, 1)) for name in names})
        reported = {
            "vllm_processed": drawn,
            "sglang": SamplingSettings(temperature=drawn.temperature, top_k=0, top_p=1),
        }.get(self.style, SamplingSettings(temperature=1, top_k=0, top_p=1))
        chance, ids, logprobs, reason = random.Random(body.get("seed")), [], [], "length"
        while len(ids) < body["max_tokens"] and reason == "length":
            last = (ids or prompt)[-1]
            with self.lock:
                options, shown = self._next(last, drawn), self._next(last, reported)
            ids += chance.choices(list(options), list(options.values()))
            logprobs.append(math.log(shown[ids[-1]]))
            reason = "stop" if ids[-1] in body.get("stop_token_ids", ()) else reason
        words = self.model.tokenizer.convert_ids_to_tokens(ids)
        as_ids = self.style.startswith("vllm") and body.get("return_tokens_as_token_ids")
        choice = {
            "index": 0,
            "text": "".join(f" {word}" for word in words[: -1 if reason == "stop" else None]),
            "finish_reason": reason,
            "logprobs": {
                "tokens": [f"token_id:{i}" for i in ids] if as_ids else words,
                "token_logprobs": logprobs,
            },
        }
        if body.get("return_token_ids") and not self.style.endswith("old"):
            choice |= {"token_ids": ids, "prompt_token_ids": prompt}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        return {"object": "text_completion", "choices": [choice], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        """A run that stops cancels its requests, which may be half sent."""
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        given = self.headers["Authorization"]
        if self.server.key and given != f"Bearer {self.server.key}":
            return self._send({"error": f"{given} is not the key"}, 401)
        return self._send({"object": "list", "data": [self.server.card]})

    def do_POST(self):
        data = self.rfile.read(size := int(self.headers["Content-Length"] or 1))
        if len(data) < size:
            return None
        server, body = self.server, json.loads(data)
        if self.path == "/tokenize" and server.has_tokenize:
            return self._send({"tokens": server.encode(body["prompt"])})
        if self.path != "/v1/completions":
            return self._send({"detail": "Not Found"}, 404)
        if body.get("top_k") == 0:
            return self._send({"message": "top_k must be -1 (disable) or at least 1"}, 400)
        with server.lock:
            server.requests.append(body)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
            is_faulty = server.chance.random() < server.fault_rate
            fault = server.faults[server.injected.total() % len(server.faults)] if is_faulty else ""
            server.injected.update(filter(None, [fault]))
        time.sleep(3 if fault == "stall" else 0.005)
        with server.lock:
            server.in_flight -= 1
        return self._reply(server.complete(body), fault)

    def _reply(self, reply, fault):
        if fault.isdigit():
            return self._send({"error": {"message": "busy"}}, int(fault))
        (choice,) = reply["choices"]
        if fault == "no_choice":
            reply["choices"] = []
        elif fault in ("abort", "cut_length"):
            del choice["token_ids"][-2:], choice["logprobs"]["token_logprobs"][-2:]
            choice["finish_reason"] = fault.removeprefix("cut_")
            reply["usage"]["completion_tokens"] = len(choice["token_ids"])
        elif fault == "lost_ids":
            reply["usage"]["completion_tokens"] += 2
        return self._send(reply, cut=fault == "cut_json")

    def _send(self, content, status=200, cut=False):
        data = json.dumps(content).encode()[: 40 if cut else None]
        with suppress(OSError):  # the client has given up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)
