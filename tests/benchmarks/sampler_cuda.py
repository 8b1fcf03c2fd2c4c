"""Rollout throughput on a GPU, against transformers' `generate`.

The weights are random, in the shapes of real models, so nothing is downloaded. No rollout stops
early, and they part within a few tokens, which is the worst case for a sampler that merges them.
"""

import random
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pts.runners.backend import Prefix, Request
from pts.runners.backends.local.sampler import LocalSampler, automatic_batch_size
from pts.runners.models.loading import LanguageModel, hardware_of
from pts.runners.settings import SamplingSettings
from tests import toys

FIELDS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim"),
)
SHAPES = {
    "SmolLM2-135M": ("llama", (49152, 576, 1536, 30, 9, 3, 64)),
    "Qwen3-8B": ("qwen3", (151936, 4096, 12288, 36, 32, 8, 128)),
}
PROMPT_TOKENS, NEW_TOKENS = 138, 64
CASES = {  # questions, tokens of a trace, places in it, rollouts from each
    "one prompt, 50 rollouts": (1, 0, 1, 50),
    "one prompt, 200 rollouts": (1, 0, 1, 200),
    "16 prompts, 50 rollouts each": (16, 0, 1, 50),
    "4,000-token trace, 8 places, 32 rollouts each": (1, 4000, 8, 32),
}


def random_model(architecture, sizes):
    torch.manual_seed(0)
    options = dict(zip(FIELDS, sizes, strict=True), max_position_embeddings=32768)
    with torch.device("cuda"):
        config = AutoConfig.for_model(architecture, **options, eos_token_id=1)
        module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    return LanguageModel(architecture, module, toys.word_tokenizer(["<unk>", toys.EOS]))


def requests_of(questions, length, places, rollouts):
    rng = random.Random(0)
    for _ in range(questions):
        prompt, trace = (tuple(rng.choices(range(2, 40000), k=n)) for n in (PROMPT_TOKENS, length))
        for place in range(1, places + 1):
            prefix = Prefix(trace, length * place // places)
            sampling = SamplingSettings(max_new_tokens=prefix.length + NEW_TOKENS)
            yield [Request(prompt, prefix, rng.getrandbits(60), sampling) for _ in range(rollouts)]


def generate(model, groups, together):
    """Each call samples `together` rollouts of one prefix."""
    tokens = 0
    for request, *_ in groups:
        inputs = torch.tensor([request.context], device="cuda")
        output = model.module.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=True,
            num_return_sequences=together,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=1,
            **request.sampling.model_dump(include={"temperature", "top_k", "top_p"}),
        )
        tokens += output[:, inputs.shape[1] :].numel()
    return tokens


def ours(model, groups):
    requests = [request for group in groups for request in group]
    rows = automatic_batch_size(model, requests[0].sampling, PROMPT_TOKENS + NEW_TOKENS)
    return sum(len(c.token_ids) for c in LocalSampler(model).sample(requests, batch_size=rows))


def rate(function, *arguments):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    weights, started = torch.cuda.memory_allocated(), time.perf_counter()
    tokens = function(*arguments)
    torch.cuda.synchronize()
    return tokens / (time.perf_counter() - started), (torch.cuda.max_memory_allocated() - weights)


def measure():
    if not torch.cuda.is_available():
        print("There is no GPU, so nothing was measured.")
        return {}
    print(f"{hardware_of('cuda')}, torch {torch.__version__}, bfloat16, {NEW_TOKENS} new tokens")
    ratios = []
    for name, shape in SHAPES.items():
        model = random_model(*shape)
        for case, sizes in CASES.items():
            groups = list(requests_of(*sizes))
            some = groups[len(groups) // 2 :][:1]  # `generate` takes one prefix at a time
            methods = {
                "generate, 5 at a time": (generate, model, some, 5),
                "generate, all of a prefix": (generate, model, some, sizes[-1]),
                "pts": (ours, model, groups),
            }
            print(f"{name}'s shape, {case}")
            rates = []
            for method, call in methods.items():
                rate(*call)  # warms the kernels of these shapes
                speed, memory = rate(*call)
                rates.append(speed)
                print(f"  {method:26}{speed:7.0f} tokens/s {speed / rates[0]:6.1f}x", end="")
                print(f"{memory / 1e9:6.1f} GB", flush=True)
            ratios.append(rates[2] / rates[0])
    return {"6x the baseline in every case": min(ratios) >= 6}
