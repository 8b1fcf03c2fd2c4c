"""`make test-cuda` runs these. Every other test is kept on the CPU."""

import dataclasses
import random

import pytest
import torch

from pts.errors import PtsError
from pts.runners.backend import Prefix
from pts.runners.backends.local.distribution import candidates
from pts.runners.backends.local.plain import UncachedDecoder
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.models.loading import explain_out_of_memory
from pts.runners.settings import SamplingSettings
from tests import every_kind, toys
from tests.runners.test_sampler import OWN_CACHE, STARTS, requests_for

pytestmark = pytest.mark.cuda


def on_cuda(model, dtype=torch.float32):
    return dataclasses.replace(model, module=model.module.to("cuda", dtype))


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_float32_draws_what_a_plain_pass_on_the_cpu_draws(architecture):
    on_cpu, requests = toys.random_model(architecture), requests_for(STARTS, 2, max_new_tokens=16)
    plain = LocalSampler(on_cpu, decoder=UncachedDecoder(on_cpu)).sample(requests)
    sampler = LocalSampler(on_cuda(toys.new_random_model(architecture)))
    assert sampler.decoder.name == ("model_cache" if architecture in OWN_CACHE else "shared_prefix")
    for ours, theirs in zip(sampler.sample(requests, batch_size=12), plain, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert ours.token_probs == pytest.approx(theirs.token_probs, abs=2e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_half_precision_is_as_near_float32_as_the_models_own_pass(architecture, dtype):
    exact, half = (
        toys.random_model(architecture),
        on_cuda(toys.new_random_model(architecture), dtype),
    )
    sampler = LocalSampler(half)
    assert sampler.decoder.name == ("model_cache" if architecture in OWN_CACHE else "shared_prefix")
    requests = requests_for(STARTS, 2, max_new_tokens=16, temperature=1, top_k=0, top_p=1)
    completions = sampler.sample(requests)

    def probs(model):
        for request, completion in zip(requests, completions, strict=True):
            ids = torch.tensor([request.context + completion.token_ids], device=model.device)
            with torch.inference_mode():
                logits = model.module(ids).logits[0, len(request.context) - 1 : -1].float()
            yield from (
                logits.softmax(-1).gather(1, ids[0, len(request.context) :, None])[:, 0].tolist()
            )

    truth, own = torch.tensor(list(probs(exact))), torch.tensor(list(probs(half)))
    ours = torch.tensor([p for completion in completions for p in completion.token_probs])
    assert (ours - truth).abs().mean() <= 1.5 * (own - truth).abs().mean()
    assert sampler.sample(requests) == completions


def test_rows_that_follow_a_trace_draw_as_on_the_cpu():
    chain = toys.random_chain(random.Random(0), length=8)
    on_cpu, settings = LocalSampler(toys.markov_model(chain)), {"max_new_tokens": 12}
    (trace,) = on_cpu.sample(requests_for([((0,), Prefix())], **settings))
    requests = requests_for([((0,), Prefix(trace.token_ids, n)) for n in range(10)], 8, **settings)
    ours = LocalSampler(on_cuda(toys.markov_model(chain))).sample(requests)
    assert [c.token_ids for c in ours] == [c.token_ids for c in on_cpu.sample(requests)]


def test_tied_logits_are_ordered_as_on_the_cpu():
    logits = (3 * torch.randn(64, 150_000, generator=torch.Generator().manual_seed(0))).bfloat16()
    for top_k in (20, 0):
        settings = SamplingSettings(top_k=top_k, top_p=1)
        (ids, probs), (cpu_ids, cpu_probs) = (
            candidates(x, settings) for x in (logits.cuda(), logits)
        )
        assert torch.equal(ids.cpu()[cpu_probs > 0], cpu_ids[cpu_probs > 0])
        assert torch.allclose(probs.cpu(), cpu_probs, atol=1e-5)


def test_a_search_at_the_defaults_finds_the_planted_pivot(cli, sql, markov_flags):
    assert cli("run", *markov_flags, "--granularity", "all", "--skip-embeddings").code == 0
    (run,) = sql("select device, dtype, hardware, sampler_path from runs")
    assert (run["device"], run["dtype"]) == ("cuda:0", "bfloat16")
    assert run["hardware"].startswith(torch.cuda.get_device_name())
    assert run["sampler_path"] == "shared_prefix"
    found = sql("select trim(label) as word, avg(prob_delta) as d from pivotal_tokens group by 1")
    sizes = {row["word"]: row["d"] for row in found}
    assert (sizes["carry"], sizes["drop"]) == pytest.approx((0.4, -0.4), abs=0.12)


def test_every_kind_of_run_is_made_on_the_gpu_and_replays_as_exact(cli, sql):
    run_ids = every_kind.build()
    del run_ids["import"]
    assert {row["device"] for row in sql("select device from runs")} - {None} == {"cuda:0"}
    for name, run_id in run_ids.items():
        result = cli("replay", run_id)
        assert (name, result.code, result.out) == (name, 0, "exact\n"), result.err


def test_running_out_of_memory_names_the_flag():
    with (
        pytest.raises(PtsError, match="smaller --batch-size"),
        explain_out_of_memory("--batch-size"),
    ):
        torch.empty(2**40, device="cuda")
