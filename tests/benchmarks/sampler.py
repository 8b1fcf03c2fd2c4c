"""Rollout throughput against transformers' `generate`, called as codelion/pts calls it."""

import time
from datetime import datetime

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from pts.runners.backend import Prefix, Request
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.models.loading import load_model, using_threads
from pts.runners.models.text import encode_prompt
from pts.runners.settings import DEFAULT_MODEL, SamplingSettings

SETTINGS = SamplingSettings(max_new_tokens=64)
QUESTION = "Tom has 5 apples. He buys 3 more. How many apples does Tom have now?"
PREFIX_TOKENS = 138


def baseline(model, prompt, rollouts, room=SETTINGS.max_new_tokens):
    torch.manual_seed(0)
    inputs, tokens = torch.tensor([prompt]), 0
    for _ in range(rollouts // 5):
        output = model.module.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=True,
            num_return_sequences=5,
            temperature=SETTINGS.temperature,
            top_k=SETTINGS.top_k,
            top_p=SETTINGS.top_p,
            max_new_tokens=room,
        )
        for row in output[:, len(prompt) :].tolist():
            stops = (n + 1 for n, token in enumerate(row) if token in model.stop_ids)
            tokens += next(stops, len(row))
    return tokens


def ours(sampler, prompt, rollouts):
    completions = sampler.sample([Request(prompt, Prefix(), n, SETTINGS) for n in range(rollouts)])
    return sum(len(completion.token_ids) for completion in completions)


def continuous(model, prompt, rollouts):
    config = GenerationConfig(
        do_sample=True,
        temperature=SETTINGS.temperature,
        top_k=SETTINGS.top_k,
        top_p=SETTINGS.top_p,
        max_new_tokens=SETTINGS.max_new_tokens,
        eos_token_id=sorted(model.stop_ids),
    )
    # Small pages let the requests share most of the prompt. The default page is longer than it.
    batching = ContinuousBatchingConfig(page_size=16, num_blocks=1024, max_batch_tokens=256, seed=0)
    outputs = model.module.generate_batch([list(prompt)] * rollouts, config, batching)
    assert len(outputs) == rollouts
    return sum(len(output.generated_tokens) for output in outputs.values())


def matmul_limit(model):
    """Return rows/s if a row cost two operations a weight, at the rate of a large matmul."""
    left, right = torch.randn(2, 1536, 1536)
    flops = max(rate(lambda: 2 * len(left @ right) ** 3) for _ in range(10))
    return flops / (2 * model.module.num_parameters())


def rate(function, *arguments):
    started = time.perf_counter()
    return function(*arguments) / (time.perf_counter() - started)


def measure():
    model = load_model(DEFAULT_MODEL, device="cpu")
    prompts = (
        encode_prompt(
            model.tokenizer,
            QUESTION,
            use_chat=True,
            system_prompt="You are a " + "very " * n + "helpful assistant.",
            today=datetime.now(),
        )
        for n in range(PREFIX_TOKENS)
    )
    prompt = next(prompt for prompt in prompts if len(prompt) >= PREFIX_TOKENS)
    print(f"{DEFAULT_MODEL}, float32, one thread, {len(prompt)}-token prefix, up to 64 new tokens")
    with using_threads(1):
        # A new sampler has no prefill stored, so the time includes it.
        methods = {
            "generate, 5 at a time, 50 rollouts": lambda: rate(baseline, model, prompt, 50),
            "pts, 50 rollouts": lambda: rate(ours, LocalSampler(model), prompt, 50),
            "pts, 200 rollouts": lambda: rate(ours, LocalSampler(model), prompt, 200),
            "generate_batch, 50 rollouts": lambda: rate(continuous, model, prompt, 50),
            "matmul limit, without merging": lambda: matmul_limit(model),
        }
        rates = []
        for name, method in methods.items():
            rates.append(method())
            print(f"{name:35} {rates[-1]:6.1f} tokens/s, {rates[-1] / rates[0]:.1f}x", flush=True)
    return {
        "6x the baseline at 50 rollouts": rates[1] >= 6 * rates[0],
        "10x at 200": rates[2] >= 10 * rates[0],
    }
