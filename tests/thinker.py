"""A model that thinks, with one fork that only picks a length, and one that decides its answer.

Its second token picks a short thought or a long one. Its third, to carry or to drop, makes the
answer 8 with a chance of 0.9 or 0.1. So the truth is 0.5 after the first fork, either way.
"""

import math

import torch

from tests import toys
from tests.scale.mock_server import MockServer

MARKS = {
    "think": ("<think>", "</think>"),
    "gpt-oss": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
}
CARRIES, DROPS = ("carry", "carrying"), ("drop", "dropping")
SAMPLER = toys.UNTRUNCATED[:-2]


def chain_of(family="think", length=900, *, forcing_fails=False):
    """With `forcing_fails`, an answer that was asked for is always 9."""
    opening, closing = MARKS[family]
    fillers = [f"w{n}{'.' * (n % 10 == 0)}" for n in range(length - 3, 0, -1)]
    digits = {"8": 0.5, "7": 0.5}
    return {
        "<unk>": {opening: 1.0},
        opening: {"briefly": 0.4, "slowly": 0.6},
        "briefly": {"carry": 0.5, "drop": 0.5},
        "slowly": {"carrying": 0.5, "dropping": 0.5},
        **{word: {fillers[-17]: 1.0} for word in ("carry", "drop")},
        **{word: {fillers[0]: 1.0} for word in ("carrying", "dropping")},
        **{a: {b: 1.0} for a, b in zip(fillers, [*fillers[1:], closing], strict=True)},
        closing: {"Hence": 1.0},
        "Hence": digits,
        **{word: {toys.EOS: 1.0} for word in ("The", "final", "answer", "8", "7", "9", toys.EOS)},
        "is": {"9": 1.0} if forcing_fails else digits,
    }


def save(chain, folder="thinker"):
    """One attention head finds the deciding word, and tilts the digits by it."""
    width, at = 4 * math.ceil(len(chain) / 4) + 4, list(chain).index
    rope = {"rope_type": "default", "rope_theta": 1e12}
    options = {"num_hidden_layers": 1, "max_position_embeddings": 4096, "rope_parameters": rope}
    model = toys.markov_model(chain, width, attention_bias=True, **options)
    attention, head = model.module.model.layers[0].self_attn, model.module.lm_head.weight
    with torch.no_grad():
        for parameter in attention.parameters():
            parameter.zero_()
        attention.q_proj.bias[3] = 10
        for word in (*CARRIES, *DROPS):
            attention.k_proj.weight[3, at(word)] = 1
            attention.v_proj.weight[0, at(word)] = (1 if word in CARRIES else -1) / math.sqrt(width)
        attention.o_proj.weight[-1, 0] = 0.01
        head[:, -1], tilt = 0, math.log(9) / 2 / 0.01 / math.sqrt(width)
        head[at("8"), -1], head[at("7"), -1] = tilt, -tilt
    model.tokenizer.add_tokens([word for word in chain if word.startswith("<")])
    return toys.save(model, folder)


class Server(MockServer):
    tokens_in_an_event = 1000

    def __init__(self, chain, *arguments, **options):
        super().__init__(chain, *arguments, **options)
        self.card["max_model_len"] = 4096

    def options(self, context):
        options = super().options(context)
        tilts = [self.words[i] in CARRIES for i in context[:12] if self.words[i] in CARRIES + DROPS]
        if "8" in options and tilts:
            return {"8": 0.9, "7": 0.1} if tilts[0] else {"8": 0.1, "7": 0.9}
        return options
