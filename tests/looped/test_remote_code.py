"""Huginn and Ouro, by stand-ins that fail under `from_pretrained` as their own code does."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import linear, rms_norm
from transformers import dynamic_module_utils, modeling_rope_utils

import pts
from pts.runners.models.loading import load_model
from pts.schema.ids import derive_seed
from tests import toys
from tests.looped.plain import PROMPTS, ids_of, load, logits_of, outputs_of


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")

    def write(name, config, weights):
        """The weights go in two shards."""
        folder = Path(f"{name}_{len(list(Path().iterdir()))}_{tmp_path.name[-12:]}")
        toys.random_model("llama").tokenizer.save_pretrained(folder)
        shutil.copy(Path(__file__).with_name("stand_ins") / f"{name}.py", folder)
        classes = {"AutoConfig": f"{name}.Config", "AutoModelForCausalLM": f"{name}.Model"}
        (folder / "config.json").write_text(json.dumps(config | {"auto_map": classes}))
        shards = {key: f"model-{n % 2}.safetensors" for n, key in enumerate(weights)}
        for shard in set(shards.values()):
            save_file({k: weights[k] for k in weights if shards[k] == shard}, folder / shard)
        index = {"metadata": {}, "weight_map": shards}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        return str(folder)

    return write


def huginn_weights():
    torch.manual_seed(0)
    shapes = {"wte.weight": (64, 8), "ln_f.weight": (8,)}
    for part in ("prelude", "core_block", "coda"):
        shapes |= {f"{part}.0.weight": (8, 8), f"{part}.0.bias": (8,)}
    return {f"transformer.{name}": torch.randn(shape) / 3 for name, shape in shapes.items()}


HUGINN = {"model_type": "huginn_raven", "block_size": 7, "tie_word_embeddings": True}


def test_huginn_loads_with_its_tied_head_and_its_buffer(publish):
    weights = huginn_weights()
    folder = publish("huginn", HUGINN, weights)
    with pytest.raises(pts.PtsError, match=r"transformers 4 .* `pts loop sweep` loads"):
        load_model(folder, trust_remote_code=True)
    with pytest.raises(pts.PtsError, match="--trust-remote-code"):
        load(folder)
    model, ids = load(folder, seed=1, trust_remote_code=True), ids_of(PROMPTS[2])
    model.reads_lens, own = True, {k.removeprefix("transformer."): v for k, v in weights.items()}

    def block(part, x):
        return linear(x + x.cumsum(1) / 4, own[f"{part}.0.weight"], own[f"{part}.0.bias"]).tanh()

    def read(x):
        return linear(rms_norm(x, (8,), own["ln_f.weight"]), own["wte.weight"])[0, -1, 2:5]

    embedded = block("prelude", own["wte.weight"][ids] + torch.arange(7)[:, None].sin())
    torch.manual_seed(derive_seed(1, ids[0].tolist()))
    state = torch.randn_like(embedded)
    for loop, output in enumerate(outputs_of(model, 3)):
        state = block("core_block", state + embedded)
        assert torch.allclose(output.logits[2], read(block("coda", state)), atol=1e-5)
        assert torch.allclose(output.layer_logits[1][2], read(state), atol=1e-5)
        assert list(output.layer_logits) == ([1, 2] if loop else [0, 1, 2])
    with pytest.raises(pts.PtsError, match="8 tokens, and the model reads 1 to 7"):
        logits_of(model, 1, [f"{PROMPTS[0]} w2"])


def test_huginn_is_refused_if_it_lacks_a_weight_or_loops_otherwise(publish):
    weights = huginn_weights()
    with pytest.raises(pts.PtsError, match="does not give its own logits"):
        load(publish("huginn", HUGINN | {"hidden_steps": 1}, weights), trust_remote_code=True)
    del weights["transformer.coda.0.bias"]
    with pytest.raises(pts.PtsError, match=r"1 missing, such as transformer\.coda\.0\.bias"):
        load(publish("huginn", HUGINN, weights), trust_remote_code=True)


def test_ouro_equals_a_llama_that_is_fed_its_own_output(publish):
    llama = toys.random_model("llama").module
    config = llama.config.to_diff_dict() | {"model_type": "ouro", "total_ut_steps": 2}
    folder = publish("ouro", config, llama.state_dict())
    with pytest.raises(pts.PtsError, match="transformers 4"):
        load_model(folder, trust_remote_code=True)
    model = load(folder, loops=3, trust_remote_code=True)
    model.reads_lens, states = True, llama.model.embed_tokens(ids_of(PROMPTS[0]))
    outputs = outputs_of(model, 9)
    assert len(outputs) == 3
    for output in outputs:
        seen = llama(inputs_embeds=states, output_hidden_states=True)
        lens = llama.lm_head(llama.model.norm(seen.hidden_states[2]))
        assert torch.allclose(output.logits[0], seen.logits[0, -1, 2:5], atol=1e-3)
        assert torch.allclose(output.layer_logits[1][0], lens[0, -1, 2:5], atol=1e-3)
        states = seen.hidden_states[-1]
    assert "default" not in modeling_rope_utils.ROPE_INIT_FUNCTIONS
