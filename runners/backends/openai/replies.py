"""What a completion request holds, and what its reply must hold to count.

vLLM and SGLang give `token_ids` beside OpenAI's `logprobs`. llama.cpp is asked at its own
`/completion`, since its other endpoint leaves out the ids of tokens that a draft supplied.
"""

import math
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from pts.runners.backend import UNKNOWN_PROB, TokenIds
from pts.runners.settings import USUAL_ORDER, SamplingSettings

LLAMA_CPP, VLLM, SGLANG = "llamacpp", "vllm", "sglang"
_VLLM_ID = "token_id:"


class ShortReplyError(Exception):
    """It may be whole if it is asked for again."""


def request_body(
    kind: str,
    ids: TokenIds,
    sampling: SamplingSettings,
    *,
    room: int,
    seed: int,
    stops: Collection[int],
    listed: int,
) -> dict[str, Any]:
    """Every setting is sent, as a server fills in the rest from its own or the model's defaults.

    `listed` is how many of the likeliest tokens it is to give at each step.
    """
    common = {
        "prompt": ids,
        "seed": seed % 2**31,  # llama.cpp takes 32 bits, of which the largest means "random"
        "temperature": sampling.temperature,
        "top_k": sampling.top_k or -1,
        "top_p": sampling.top_p,
        "min_p": sampling.min_p,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "stop": [],
        "ignore_eos": False,
    }
    if kind == LLAMA_CPP:
        return common | {
            "n_predict": room,
            "samplers": ["temperature", *(sampling.truncation_order or USUAL_ORDER)],
            "mirostat": 0,
            "dynatemp_range": 0,
            "n_probs": listed,
            "post_sampling_probs": True,
            "return_tokens": True,
            "cache_prompt": True,
        }
    return common | {
        "max_tokens": room,
        "n": 1,
        "logprobs": listed,
        "repetition_penalty": 1,
        "min_tokens": 0,
        "stop_token_ids": sorted(stops),
        "skip_special_tokens": False,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,  # for a vLLM from before the line above
        **({"watermarking": False} if kind == VLLM else {}),
    }


@dataclass
class Reply:
    """Put together from a stream's events, or from the one that is all of it."""

    keeps_lists: bool = False
    text: list[str] = field(default_factory=list)
    ids: "array[int]" = field(default_factory=lambda: array("i"))
    probs: "array[float]" = field(default_factory=lambda: array("f"))
    """As the server reports them, which may be before temperature and truncation."""
    lists: list[Sequence[float]] = field(default_factory=list)
    """The probabilities of the likeliest tokens at each step."""
    hidden: list[tuple[int, str]] = field(default_factory=list)
    """The place and text of each character of several tokens, of which only the last is given."""
    sampled: int | None = None
    """How many tokens, by the server's own count."""
    prompt_length: int | None = None
    finish_reason: str | None = None
    weight_version: Any = None

    def hear(self, event: Any) -> None:
        try:
            (self._hear_choices if "choices" in event else self._hear_llama_cpp)(event)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise ShortReplyError("it is not one whole completion") from error

    def _hear_choices(self, event: dict[str, Any]) -> None:
        if usage := event.get("usage"):
            self.sampled, self.prompt_length = (
                int(usage["completion_tokens"]),
                usage["prompt_tokens"],
            )
        self.weight_version = (event.get("metadata") or {}).get(
            "weight_version", self.weight_version
        )
        for choice in event["choices"][:1]:
            logprobs, ids = choice.get("logprobs") or {}, choice.get("token_ids")
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            names = logprobs.get("tokens")
            if ids is None and names and all(name.startswith(_VLLM_ID) for name in names):
                ids = [int(name.removeprefix(_VLLM_ID)) for name in names]
            if not self.ids or self.keeps_lists:  # only then is it read
                self.text.append(choice["text"])
            values = logprobs.get("token_logprobs") or [None] * len(ids or ())
            self.ids.extend(ids or ())
            self.probs.extend([UNKNOWN_PROB if v is None else math.exp(min(v, 1)) for v in values])
            for listed in logprobs.get("top_logprobs") or () if self.keeps_lists else ():
                self.lists.append(sorted(map(math.exp, (listed or {}).values()), reverse=True))

    def _hear_llama_cpp(self, event: dict[str, Any]) -> None:
        before, self.sampled = self.sampled or 0, int(event["tokens_predicted"])
        self.prompt_length = event["tokens_evaluated"]
        if event["stop"]:
            self.finish_reason = {"eos": "stop", "limit": "length"}.get(event["stop_type"], "abort")
            return
        if self.sampled > before + 1:
            self.hidden.append((len(self.ids), event["content"]))
        # A token that a draft supplied has no entry, or one with a made-up probability of 1.
        entry, *_ = event.get("completion_probabilities") or [{}]
        self.ids.append(*event["tokens"])
        self.probs.append(entry["prob"] if entry.get("top_probs") else UNKNOWN_PROB)
        self.text.append(event["content"])
        self.lists += [[top["prob"] for top in entry.get("top_probs", ())]] * self.keeps_lists
