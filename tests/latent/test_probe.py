import random

import pytest
import torch
from transformers.modeling_outputs import CausalLMOutput

import pts
from pts.runners.lens.probe import Passage, Probe
from pts.runners.lens.readout import workspace_layers
from pts.runners.models.anatomy import Anatomy
from pts.runners.models.reference import reference_ids
from pts.runners.settings import RunSettings
from tests import toys

IDS = [5, 9, 33, 2, 17, 40, 8, 7, 21, 3, 50, 12]


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
def test_the_last_layer_lens_equals_the_models_output(architecture):
    model = toys.random_model(architecture)
    expected = model.module(torch.tensor([IDS])).logits[0].softmax(dim=-1)
    settings = RunSettings(
        workspace_layers=(3,),
        readout_top_k=64,
        keep_per_position=64,
        min_readout_score=0,
        keep="strongest",
    )
    read = torch.zeros_like(expected)
    for found in Probe(model, settings).read([Passage(tuple(IDS), 0, range(len(IDS)))])[0]:
        read[found.position, found.token_id] = found.score
    assert torch.allclose(read, expected, atol=1e-5)


def test_a_middle_layer_is_that_blocks_output_through_the_final_norm():
    model = toys.random_model("llama")
    module = model.module
    hidden = module(torch.tensor([IDS]), output_hidden_states=True).hidden_states[2][0, 6]
    expected = module.lm_head(module.model.norm(hidden)).softmax(dim=-1).topk(3)
    calls = []
    handle = module.model.layers[0].mlp.register_forward_hook(lambda *_: calls.append(1))
    probe = Probe(model, RunSettings(workspace_layers=(0, 1), keep="strongest"))
    passages = [Passage(tuple(IDS), 0, [2, 6, 10])]
    probe.read(passages)  # which also reads the reference text
    calls.clear()
    found = [m for m in probe.read(passages)[0] if (m.position, m.layer) == (6, 1)]
    handle.remove()
    assert [m.token_id for m in found] == expected.indices.tolist()
    assert [m.score for m in found] == pytest.approx(expected.values.tolist(), abs=1e-5)
    assert [m.rank for m in found] == [1, 2, 3]
    assert len(calls) == 1


def test_a_state_is_normalised_by_its_own_size():
    state = torch.tensor([[1, -2, 3, 0.5] * 8])
    probs = Anatomy(toys.random_model("llama")).unembed(torch.cat([state, 100 * state])).softmax(-1)
    assert torch.allclose(probs[0], probs[1], atol=1e-4)


def unfamiliar(forward):
    model = toys.new_random_model("llama")
    module = model.module
    module.tail_scale, module.model.norm = module.model.norm, torch.nn.Identity()
    module.forward = lambda input_ids, **_: CausalLMOutput(logits=forward(module, input_ids))
    return model


def test_a_final_norm_under_any_name_is_applied():
    model = unfamiliar(lambda m, ids: m.lm_head(m.tail_scale(m.model(ids).last_hidden_state)))
    state = torch.randn(1, 32)
    expected = model.module.lm_head(model.module.tail_scale(state))
    assert torch.allclose(Anatomy(model).unembed(state), expected, atol=1e-5)


def test_a_head_that_reads_more_than_the_last_block_is_refused_by_name():
    model = unfamiliar(
        lambda m, ids: m.lm_head(m.tail_scale(m.model(ids)[0]) + m.model.embed_tokens(ids))
    )
    with pytest.raises(pts.PtsError, match="LlamaForCausalLM"):
        Anatomy(model)


def test_a_looped_stack_is_refused():
    model = unfamiliar(lambda m, ids: m.lm_head(m.model(inputs_embeds=m.model(ids)[0])[0]))
    with pytest.raises(pts.PtsError, match="do not each run once"):
        Anatomy(model)


@pytest.mark.parametrize(
    ("count", "layers"),
    [(12, [5, 7, 8, 10]), (24, [9, 13, 18, 22]), (28, [11, 16, 21, 26]), (4, [2]), (1, [0])],
)
def test_workspace_layers(count, layers):
    assert workspace_layers(count) == layers


def test_a_surprise_is_the_lesser_against_the_reference_and_the_other_traces():
    model, probe = (
        toys.random_model("llama"),
        Probe(toys.random_model("llama"), RunSettings(workspace_layers=(3,))),
    )
    rng = random.Random(0)
    traces = [(5, 9, 7, *rng.choices(range(2, 64), k=20)) for _ in range(3)]
    (found, *_) = probe.read([Passage(ids, 2, range(2, 23)) for ids in (*traces, traces[1])])

    def probs(ids):
        return model.module(torch.tensor([ids])).logits[0].softmax(dim=-1).detach()

    baselines = probs(reference_ids(model))[1::3], torch.cat([probs(ids)[3:] for ids in traces[1:]])
    assert len(found) > 10 and {m.is_shared for m in found if m.position == 2} <= {True}
    for m in found:
        usual = [own[:, m.token_id] for own in baselines]
        sizes = [(m.score - own.mean()) / (own.var(correction=0) + 0.02**2).sqrt() for own in usual]
        assert m.surprise == pytest.approx(float(min(sizes)), abs=0.01) and m.surprise >= 2
        assert m.token_id not in traces[0][m.position : m.position + 2]
        assert m.is_shared == (m.position == 2)


def test_a_digit_can_be_read(cli, sql, markov_flags):
    cli(
        "run", *markov_flags, "--granularity", "latent", "--probe-stride", 1, "--max-generations", 1
    )
    assert {"7", "8"} & {row["label"] for row in sql("from latent_metatokens")}
