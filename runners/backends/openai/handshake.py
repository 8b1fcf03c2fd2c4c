"""Finds out, before any rollout, which model a server has and what its replies mean."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pts.errors import PtsError, brief
from pts.runners.backend import TokenIds
from pts.runners.backends.openai.client import Connection, ServerError
from pts.runners.backends.openai.model import ServedModel
from pts.runners.backends.openai.replies import LLAMA_CPP, SGLANG, Reply
from pts.runners.backends.openai.sampler import PLAIN, Fingerprint, Server, ServerSampler
from pts.runners.models.text import decode
from pts.runners.observer import Observer
from pts.runners.places import names_same_model
from pts.runners.settings import BackendSettings

_SAMPLE_TEXT = "Wait, 17 * 24 = 408.\nSo the café's total is $4,080"
_PROBED_TOKENS, _PROBES = 12, 4
_FINGERPRINT_PLACES = 10


async def handshake(
    connection: Connection, model: ServedModel, settings: BackendSettings, observer: Observer
) -> ServerSampler:
    sampler = ServerSampler(
        connection, Server("", "", None, None), model, settings.max_retries, observer
    )
    server = _chosen(await sampler.fetch("/v1/models"), settings)
    names = (str(name).removesuffix(".gguf") for name in (server.model, server.weights[0]) if name)
    if not any(names_same_model(name, settings.model) for name in names):
        if settings.served_model is None:
            raise PtsError(
                f"the server has {brief(server.model, 200)}, and events would be stored as those "
                f"of {settings.model}; correct --model, or confirm with --served-model"
            )
        observer.warn(f"The server's {brief(server.model)} is taken to be {settings.model}.")
    if server.kind == LLAMA_CPP:
        with suppress(ServerError, AttributeError):
            server = replace(server, slots=(await sampler.fetch("/props")).get("total_slots"))
    sampler.server = server
    ids = await _check_tokenizer(sampler, model)
    first = await _first_reply(sampler, ids[:8])
    if first.text != (await _probe(sampler, ids[:8], 0)).text:
        hint = " Start it with --enable-deterministic-inference." if server.kind == SGLANG else ""
        observer.warn(f"The server does not repeat a seeded reply, so no run will replay.{hint}")
    if not first.ids:
        observer.warn(
            "The server returns no token ids, so its text is encoded again, which can move token "
            "boundaries. The run's sampler_path records that. A newer server may return them."
        )
    sampler.weight_version = first.weight_version
    sampler.server = replace(
        sampler.server,
        weights=[*server.weights, first.weight_version],
        gives_ids=bool(first.ids),
        gives_lists=any(first.lists),
        probs=await _meaning_of_probs(sampler, ids[:8]) if first.ids else None,
    )
    sampler.fingerprint, connection.was_down = await _fingerprint(sampler, ids, model), False
    return sampler


async def _probe(sampler: ServerSampler, ids: TokenIds, seed: int) -> Reply:
    """Top-k keeps a probe from bytes that are not text."""
    sampling = PLAIN.model_copy(update={"top_k": 5})
    return await sampler.ask(lambda: ids, sampling, room=_PROBED_TOKENS, seed=seed, listed=2)


async def _first_reply(sampler: ServerSampler, ids: TokenIds) -> Reply:
    """Stream, unless only a whole reply has the tokens' ids."""
    streaming = sampler.server
    if streaming.kind == LLAMA_CPP:
        return await _probe(sampler, ids, 0)
    sampler.server = replace(streaming, streams=False)
    whole, sampler.server = await _probe(sampler, ids, 0), streaming
    with suppress(ServerError):
        if bool((streamed := await _probe(sampler, ids, 0)).ids) == bool(whole.ids):
            return streamed
    sampler.server = replace(streaming, streams=False)
    return whole


async def _fingerprint(sampler: ServerSampler, ids: TokenIds, model: ServedModel) -> Fingerprint:
    ends = np.linspace(2, len(ids), _FINGERPRINT_PLACES).astype(int)
    contexts = tuple(
        ids[:end] for end in ends if "\ufffd" not in decode(model.tokenizer, ids[:end])
    )
    first, again = [[await sampler.likeliest(context) for context in contexts] for _ in range(2)]
    return Fingerprint(contexts, tuple(first), float(np.abs(np.subtract(first, again)).mean()))


def _chosen(listed: Any, settings: BackendSettings) -> Server:
    try:
        cards = {str(card["id"]): card for card in listed["data"]}
    except (KeyError, TypeError) as error:
        raise PtsError(f"{settings.base_url} lists no models; check --base-url") from error
    name = settings.served_model or (next(iter(cards)) if len(cards) == 1 else settings.model)
    if name not in cards:
        raise PtsError(f"the server has {brief(list(cards), 200)}; choose one with --served-model")
    card = cards[name]
    meta = card.get("meta") or {}
    return Server(
        kind=str(card.get("owned_by") or "unknown"),
        model=name,
        weights=[card.get("root"), meta.get("n_params"), meta.get("size")],
        context_window=card.get("max_model_len") or meta.get("n_ctx"),
    )


async def _check_tokenizer(sampler: ServerSampler, model: ServedModel) -> TokenIds:
    """Have both encode one text, with words from all over the vocabulary. Return its first ids."""
    tokenizer, size, server = model.tokenizer, len(model.tokenizer), sampler.server
    words = (decode(tokenizer, [n]).strip() for n in range(0, size, max(1, size // 100)))
    spread = [word for word in words if word.isascii() and word.isalpha()]
    text = " ".join([_SAMPLE_TEXT, *spread, tokenizer.eos_token or ""])
    ours = list(tokenizer(text, add_special_tokens=False)["input_ids"])
    body = {"prompt": text, "add_special_tokens": False}
    try:
        other_names = {"model": server.model, "content": text, "add_special": False}
        reply = await sampler.fetch("/tokenize", body | other_names)
        theirs = reply.get("tokens") if isinstance(reply, dict) else None
    except ServerError as error:
        if error.status not in (404, 405):
            raise
        body |= {"model": server.model, "max_tokens": 1, "return_token_ids": True}
        choices = (await sampler.fetch("/v1/completions", body)).get("choices") or [{}]
        theirs = choices[0].get("prompt_token_ids")
    if theirs is None:
        raise PtsError("the server has no /tokenize, so its tokenizer cannot be checked; expose it")
    if theirs not in (ours, [tokenizer.bos_token_id, *ours]):
        raise PtsError(
            f"the server's {server.model} has another tokenizer than {model.model_id}; "
            "give the served model's hub name or folder as --model"
        )
    return tuple(ours[:32])


async def _meaning_of_probs(
    sampler: ServerSampler, ids: TokenIds
) -> Literal["sampled", "tempered", "raw"] | None:
    """Servers differ, and so do their settings, so this is measured.

    Where the model is unsure, top-k 1 makes a token certain only in what is reported after
    truncation, and a lower temperature makes it likelier only after that. Ties tell nothing, so
    several places are tried.
    """
    for seed in range(_PROBES):
        reply = await _probe(sampler, ids, seed)
        if max(reply.probs, default=0) > 1 + 1e-4:  # logits
            return None
        for at, prob in enumerate(reply.probs):
            context, found = (*ids, *reply.ids[:at]), list[float]()
            # A reply's first token never comes from a draft.
            if not 0.05 < (prob or await sampler.likeliest(context)) < 0.95:
                continue
            for temperature in (1, 0.5):
                greedy = PLAIN.model_copy(update={"top_k": 1, "temperature": temperature})
                found += (
                    await sampler.ask(partial(tuple, context), greedy, room=1, seed=seed)
                ).probs
            if len(found) < 2:
                continue
            if abs(found[0] - 1) < 1e-4:
                return "sampled"
            if found[1] > found[0] * 1.04:
                return "tempered"
            if found[0] > 0.55 and abs(found[1] - found[0]) < 0.02:
                return "raw"
    return None
