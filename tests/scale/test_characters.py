"""llama.cpp's replies around a character of several tokens, as its server gives them."""

import asyncio

import pytest

from pts.runners.backend import Prefix, Request
from pts.runners.backends.openai.client import Connection, ServerError
from pts.runners.backends.openai.model import ServedModel
from pts.runners.backends.openai.replies import LLAMA_CPP
from pts.runners.backends.openai.sampler import Server, ServerSampler
from pts.runners.observer import Observer
from pts.runners.settings import BackendSettings, SamplingSettings

SETTINGS = BackendSettings(backend="openai", base_url="http://127.0.0.1:1")
PROMPT = (28,)


@pytest.fixture(scope="module")
def model():
    return ServedModel.load(SETTINGS)


def completed(model, prefix, answer):
    """`answer` gives the events that a request's body gets. Nothing is sent anywhere."""
    connection, observer, warnings = Connection(SETTINGS), Observer(), []
    observer.warn = warnings.append

    async def send(path, body, hear):
        for event in answer(body):
            hear({"tokens_evaluated": len(body["prompt"]), "stop": False} | event)

    connection.send = send
    sampler = ServerSampler(
        connection, Server(LLAMA_CPP, "m", None, None, probs="sampled"), model, 0, observer
    )
    request = Request(
        PROMPT, Prefix(prefix, len(prefix)), 0, SamplingSettings(temperature=1, max_new_tokens=16)
    )
    found = asyncio.run(sampler.complete(request))
    return list(found.token_ids), list(found.token_probs), warnings


def token(count, token_id, text, prob):
    own = {"tokens_predicted": count, "tokens": [token_id], "content": text}
    return own | {"completion_probabilities": [{"prob": prob, "top_probs": [{"prob": prob}]}]}


def ending(count, model):
    stop = {"tokens_predicted": count, "stop": True, "stop_type": "eos"}
    return [token(count, model.tokenizer.eos_token_id, "", 0.25), stop]


def test_a_character_whose_ids_are_left_out_is_encoded_again(model):
    rocket = model.tokenizer(" 🚀")["input_ids"]
    events = [token(3, rocket[-1], " 🚀", 0.6), *ending(4, model)]
    ids, probs, warnings = completed(model, (), lambda body: events)
    assert (ids, probs) == ([*rocket, model.tokenizer.eos_token_id], [0, 0, 0, 0.25])
    assert "encoded again" in warnings[0]


def test_a_prefix_that_ends_inside_a_character_is_finished_from_the_servers_list(model):
    *start, last = model.tokenizer(" ✅")["input_ids"]

    def answer(body):
        if "grammar" in body:
            listed = [{"id": last, "logprob": -0.01}, {"id": last + 1, "logprob": -9}]
            return [{"completion_probabilities": [{"top_logprobs": listed}]}]
        if body["prompt"][-1] != last:
            raise ServerError("Failed to parse input at pos 0", 500)
        return ending(1, model)

    ids, probs, _ = completed(model, tuple(start), answer)
    assert start and (ids, probs) == ([last, model.tokenizer.eos_token_id], [1, 0.25])
