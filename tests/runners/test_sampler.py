import random
import threading
from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import pts
from pts.runners.backend import Edit, Prefix, Request
from pts.runners.backends.local import rows, shared_prefix
from pts.runners.backends.local.background import in_the_background
from pts.runners.backends.local.distribution import candidates
from pts.runners.backends.local.plain import UncachedDecoder
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.models.text import encode_prompt
from pts.runners.settings import SamplingSettings
from tests import toys

PROMPT = (5, 9, 33, 2, 17, 40, 8)
TRACES = [(7, 21, 3, 50, 12, 30, 4, 19, 44), (7, 21, 60, 6, 11)]
PREFIXES = [Prefix(), *(Prefix(trace, n) for trace in TRACES for n in (1, 2, 3, len(trace)))]
STARTS = [(prompt, prefix) for prompt in (PROMPT, PROMPT[:3], (41, 41)) for prefix in PREFIXES]
OWN_CACHE = {"bloom", "gpt_neo", "lfm2", "mamba", "qwen3_5_text", "qwen3_next"}


def generate(model, ids, count):
    inputs = torch.tensor([ids])
    output = model.module.generate(
        inputs, attention_mask=torch.ones_like(inputs), do_sample=False, max_new_tokens=count
    )
    return tuple(output[0, len(ids) :].tolist())


def requests_for(starts, count=1, **settings):
    sampling, repeated = (
        SamplingSettings(**{"max_new_tokens": 512} | settings),
        [s for s in starts for _ in range(count)],
    )
    return [Request(*start, seed, sampling) for seed, start in enumerate(repeated)]


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_greedy_output_equals_generate_from_every_prefix(architecture):
    model = toys.random_model(architecture)
    sampler, requests = (
        LocalSampler(model),
        requests_for(STARTS[::3], temperature=0, max_new_tokens=20),
    )
    assert sampler.decoder.name == ("model_cache" if architecture in OWN_CACHE else "shared_prefix")
    expected = [generate(model, request.context, request.room) for request in requests]
    assert [completion.token_ids for completion in sampler.sample(requests)] == expected


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_rows_that_split_and_finish_draw_what_a_plain_pass_draws(architecture, monkeypatch):
    monkeypatch.setattr(shared_prefix, "_PREFILL_CHUNK", 3)
    monkeypatch.setattr(rows, "_TAIL_GROWTH", 2)
    model, requests = toys.random_model(architecture), requests_for(STARTS, 2, max_new_tokens=16)
    fast = LocalSampler(model).sample(requests, batch_size=12)
    plain = LocalSampler(model, decoder=UncachedDecoder(model)).sample(requests)
    assert len({completion.token_ids for completion in fast}) > len(STARTS)
    for ours, theirs in zip(fast, plain, strict=True):
        assert (ours.token_ids, ours.finish_reason) == (theirs.token_ids, theirs.finish_reason)
        assert ours.token_probs == pytest.approx(theirs.token_probs, abs=2e-3)


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "lfm2", "qwen3_5_text"])
def test_rows_with_different_edits_share_their_passes_and_draw_what_each_would_alone(architecture):
    model, passes = toys.new_random_model(architecture), []
    a, b, c = 2 * torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    edits = [None, Edit({1: a, 2: b}), Edit({1: b}, {1: (c / c.norm())[None]})]
    edits += [Edit({0: 3 * c}, position=at) for at in (3, 8)]
    start = requests_for([(PROMPT, Prefix(TRACES[0], 2))], temperature=0, max_new_tokens=14)[0]
    blocks = max((m for m in model.module.modules() if isinstance(m, torch.nn.ModuleList)), key=len)

    def alone(edit):
        def hook(layer, _, __, output):
            hidden = output if torch.is_tensor(output) else output[0]
            own = hidden[0] if edit.position is None else hidden[0, edit.position, None]
            for unit in edit.ablates.get(layer, ()):
                own -= (own @ unit)[:, None] * unit
            own += edit.adds.get(layer, 0)

        hooks = [b.register_forward_hook(partial(hook, n)) for n, b in enumerate(blocks) if edit]
        ids = list(start.context)
        with torch.no_grad():
            while len(ids) < len(start.context) + start.room and ids[-1] not in model.stop_ids:
                ids.append(int(model.module(torch.tensor([ids])).logits[0, -1].argmax()))
        for handle in hooks:
            handle.remove()
        return tuple(ids[len(start.context) :])

    expected, sampler = list(map(alone, edits)), LocalSampler(model)
    model.module.register_forward_hook(lambda *_: passes.append(1))
    assert [
        c.token_ids for c in sampler.sample([replace(start, edit=e) for e in edits])
    ] == expected
    assert len(set(expected)) >= 3 and len(passes) <= start.room + 3 * len(edits) + 2


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5_text", "qwen3_next"])
def test_prefixes_of_every_length_share_their_forward_passes(architecture):
    model, passes = toys.new_random_model(architecture), []
    sampler = LocalSampler(model)
    model.module.register_forward_hook(lambda *_: passes.append(1))
    sampler.sample(requests_for([(PROMPT, prefix) for prefix in PREFIXES], 4, max_new_tokens=30))
    assert 30 <= len(passes) <= 30 + 1 + 2 * len(TRACES)  # one for each step, and the prefills


@pytest.mark.parametrize("batch_size", [1, 7, 64, None])
def test_the_tuned_sampler_draws_the_plain_ones_tokens_where_rounding_cannot_decide(batch_size):
    # A chain's logits are single weights, with nothing summed, so they are the same in any batch.
    model = toys.markov_model(toys.random_chain(random.Random(0), length=8))
    settings = {"temperature": 0.9, "top_p": 0.97, "max_new_tokens": 12}
    plain, heard = LocalSampler(model, decoder=UncachedDecoder(model)), {}
    (trace,) = plain.sample(requests_for([((0,), Prefix())], **settings))
    requests = requests_for([((0,), Prefix(trace.token_ids, n)) for n in range(10)], 8, **settings)
    completions = in_the_background(LocalSampler(model), requests, batch_size, heard.__setitem__)
    assert completions == plain.sample(requests) == [heard[request] for request in requests]
    assert len({completion.token_ids for completion in completions}) > 30


def test_a_batch_is_refilled_and_never_overfull():
    chain = {"<unk>": {"<unk>": 0.8, toys.EOS: 0.2}, toys.EOS: {toys.EOS: 1.0}}
    live, starts = [], [((0,) * n, Prefix((0,) * k, k)) for n in (1, 2) for k in range(10)]
    requests = requests_for(starts, 10, temperature=1, top_p=1, max_new_tokens=60)
    LocalSampler(toys.markov_model(chain), on_tokens=live.append).sample(requests, batch_size=20)
    last_refill = len(live) - 1 - live[::-1].index(20)
    assert max(live) == 20
    assert min(live[:last_refill]) > 15
    assert sum(live[last_refill:]) < sum(live) / 4


def test_sampling_goes_on_while_the_caller_grades_and_stops_when_that_fails():
    chain = {"<unk>": {"<unk>": 0.9, toys.EOS: 0.1}, toys.EOS: {toys.EOS: 1.0}}
    steps, ahead = [], threading.Event()

    def count(tokens):
        steps.append(tokens)
        if len(steps) > 5:
            ahead.set()

    def grade(request, completion):
        assert threading.current_thread() is threading.main_thread()
        raise KeyError(ahead.wait(60))

    requests = requests_for([((0,), Prefix())], 10_000, temperature=1, top_p=1, max_new_tokens=400)
    sampler = LocalSampler(toys.markov_model(chain), on_tokens=count)
    with pytest.raises(KeyError, match="True"):
        in_the_background(sampler, requests, 40, grade)
    assert sum(steps) < 50_000  # of about 100,000


def test_greedy_output_of_a_real_model_equals_generate(smollm):
    prompt = encode_prompt(
        smollm.tokenizer, "What is 2 + 3?", use_chat=True, system_prompt=None, today=datetime.now()
    )
    requests = requests_for([(prompt, Prefix())], temperature=0, max_new_tokens=12)
    assert LocalSampler(smollm).sample(requests)[0].token_ids == generate(smollm, prompt, 12)
    assert len(smollm.revision) == 40


def test_a_model_whose_cache_is_wrong_is_run_without_one():
    model = toys.new_random_model("bloom")
    model.module.transformer.h[1].self_attention.layer_idx = 0  # two passes share one cache slot
    assert LocalSampler(model).decoder.name == "no_cache"


def test_a_batch_does_not_depend_on_what_was_sampled_before_it():
    model = toys.random_model("llama")
    batch, warm = (
        requests_for([(PROMPT, Prefix(TRACES[0], 4))], 6, max_new_tokens=16),
        LocalSampler(model),
    )
    warm.sample(requests_for(STARTS, max_new_tokens=16))
    assert warm.sample(batch) == LocalSampler(model).sample(batch)


def test_the_budget_counts_from_the_end_of_the_prompt():
    model = toys.markov_model({"<unk>": {"<unk>": 1.0}, toys.EOS: {toys.EOS: 1.0}})
    requests = requests_for([((0,), Prefix()), ((0,), Prefix((0,) * 5, 2))], max_new_tokens=5)
    ends = [(len(c.token_ids), c.finish_reason) for c in LocalSampler(model).sample(requests)]
    assert ends == [(5, "length"), (3, "length")]


def test_draws_follow_the_distribution_whatever_the_batch():
    end = {toys.EOS: 1.0}
    chain = {"<unk>": {"a": 0.6, "b": 0.3, "c": 0.1}, "a": end, "b": end, "c": end, toys.EOS: end}
    sampler = LocalSampler(toys.markov_model(chain))
    requests = requests_for([((0,), Prefix())], 3000, temperature=1, top_p=0.8)
    completions = sampler.sample(requests)
    counts = Counter(completion.token_ids[0] for completion in completions)
    assert counts.keys() == {1, 2}
    assert counts[1] / 3000 == pytest.approx(2 / 3, abs=0.03)
    assert sorted({c.token_probs[0] for c in completions}) == pytest.approx([1 / 3, 2 / 3])
    assert sampler.sample(requests[40:50]) == completions[40:50]


@given(
    st.integers(0, 1000),
    st.floats(0.1, 2),
    st.integers(0, 40),
    st.floats(0.05, 1),
    st.floats(0, 0.5),
    st.booleans(),
)
def test_truncation_equals_that_of_transformers(seed, temperature, top_k, top_p, min_p, tied):
    logits = 3 * torch.randn(3, 30, generator=torch.Generator().manual_seed(seed))
    if tied:  # which of two equal tokens top-p drops is arbitrary
        logits, top_p, min_p = logits.round(), 1.0, 0.0
    warpers = [
        TemperatureLogitsWarper(temperature),
        TopKLogitsWarper(top_k or 30),
        TopPLogitsWarper(top_p),
        MinPLogitsWarper(min_p),
    ]
    expected = LogitsProcessorList(warpers)(None, logits).softmax(dim=-1)
    settings = SamplingSettings(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    ids, probs = candidates(logits, settings)
    assert torch.allclose(torch.zeros(3, 30).scatter(1, ids, probs), expected, atol=1e-5)


def test_a_model_in_train_mode_is_refused():
    model = toys.new_random_model("gpt2")
    model.module.train()
    with pytest.raises(pts.PtsError, match="train mode"):
        LocalSampler(model)


@pytest.mark.parametrize("use_chat", [True, False])
def test_a_prompt_has_exactly_one_bos(use_chat):
    tokenizer = toys.word_tokenizer(["<unk>", "<bos>", toys.EOS, "hi"])
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", 1)]
    )
    tokenizer.chat_template = "<bos> {{ messages[0].content }}"
    ids = encode_prompt(
        tokenizer, "hi", use_chat=use_chat, system_prompt=None, today=datetime.now()
    )
    assert ids == (1, 3)


def test_a_template_that_prints_the_date_gets_the_runs_own():
    tokenizer = toys.word_tokenizer(["<unk>", toys.EOS, "1999"])
    tokenizer.chat_template = "{{ strftime_now('%Y') }}"
    today = datetime(1999, 1, 1)
    assert encode_prompt(tokenizer, "", use_chat=True, system_prompt=None, today=today) == (2,)
