"""A whole backend: it writes "carry 8" or "drop 7", at random."""

import random
from types import SimpleNamespace

from pts.runners.backend import Backend, Completion
from pts.runners.models.sources import load_tokenizer


class Dice(Backend):
    def __init__(self, settings, observer):
        super().__init__(settings, observer)
        tokenizer = load_tokenizer(settings.model, revision=None, trust_remote_code=False)
        stop_ids = frozenset([tokenizer.eos_token_id])
        self.model = SimpleNamespace(
            model_id="dice",
            revision="1",
            tokenizer=tokenizer,
            stop_ids=stop_ids,
            context_window=None,
        )

    def sample(self, requests, preview):
        return [self._complete(request) for request in requests]

    def _complete(self, request):
        tokenizer, known = self.model.tokenizer, request.prefix.length
        first = random.Random(request.seed).choice(["carry", "drop"])
        first = tokenizer.convert_ids_to_tokens(request.prefix.trace[0]) if known else first
        words = [first, "8" if first == "carry" else "7", tokenizer.eos_token]
        self.observer.count_tokens(len(words) - known)
        ids = tokenizer.convert_tokens_to_ids(words)
        return Completion(ids[known:], (0.5, 1, 1)[known:], "stop")
