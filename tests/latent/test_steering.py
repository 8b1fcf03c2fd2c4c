"""Building, storing, applying and discovering steering vectors."""

import json
from pathlib import Path

import gguf
import pytest
import safetensors.torch
import torch

from pts.runners.steering.vectors import edit_of, load_vector
from tests import toys
from tests.samples import write_jsonl

CONFIG = {"format": "pts-steering", "format_version": "1", "hook": "block_output"}


@pytest.fixture
def model():
    toys.save(toys.random_model("llama"), "toy")
    return toys.random_model("llama")


def last_state(model, text, layer):
    ids = model.tokenizer(text, return_tensors="pt")["input_ids"]
    return model.module(ids, output_hidden_states=True).hidden_states[layer + 1][0, -1].detach()


def write_vector(path, tensors, **config):
    """As codelion/pts writes a lone file."""
    layers = [{"layer": int(n.split(".")[1]), "op": n.split(".")[2], "tensor": n} for n in tensors]
    metadata = {"pts_steering_config": json.dumps(CONFIG | {"layers": layers} | config)}
    safetensors.torch.save_file(tensors, path, metadata)


def test_a_vector_is_the_mean_difference_and_steers_as_a_plain_hook_does(cli, model):
    Path("a.txt").write_text("w2 w3\n\nw4\n")
    Path("b.txt").write_text("w5 w6 w7\r\n")
    flags = ["--model", "toy", "--positive", "a.txt", "--negative", "b.txt", "--layers", 1, 2]
    assert cli("build-vector", *flags, "--output-path", "v").code == 0
    tensors = safetensors.torch.load_file("v/steering_vectors.safetensors")
    a, b, c = (last_state(model, text, 1) for text in ("w2 w3", "w4", "w5 w6 w7"))
    assert torch.allclose(tensors["layers.1.add"], (a + b) / 2 - c, atol=1e-5)
    config = json.loads(Path("v/steering_config.json").read_text())
    assert config.items() >= (CONFIG | {"hidden_size": 32, "num_layers": 4}).items()
    assert config["layers"][0]["ref_norm"] == pytest.approx(
        float(a.norm() + b.norm() + c.norm()) / 3
    )
    with (
        model.module.model.layers[1].register_forward_hook(
            lambda *io: io[2] - 0.5 * tensors["layers.1.add"]
        ),
        model.module.model.layers[2].register_forward_hook(
            lambda *io: io[2] - 0.5 * tensors["layers.2.add"]
        ),
    ):
        ids = torch.tensor([[8, 9]])
        prob, token = model.module(ids).logits[0, -1].softmax(-1).max(-1)
        written = model.module.generate(ids, do_sample=False, max_new_tokens=5)[0, 2:].tolist()
    flags = ["steer", "--model", "toy", "--vector", "v:-0.5", "--prompt", "w8 w9"]
    first = cli(*flags, "--next-tokens", 1, "--gguf", "v.gguf").out.splitlines()[-1].split()
    assert (int(first[0]), float(first[-1])) == (token, pytest.approx(prob.item(), abs=1e-4))
    plain, steered = cli(*flags, "--max-tokens", 5, "--compare").out.split("--- ")[1:]
    assert steered.split()[1:] == [f"w{n}" for n in written] != plain.split()[1:]
    served = {t.name: torch.tensor(t.data) for t in gguf.GGUFReader("v.gguf").tensors}
    assert served.keys() == {"direction.1", "direction.2"}
    assert torch.equal(served["direction.2"], -0.5 * tensors["layers.2.add"])
    assert torch.equal(edit_of([load_vector("v.gguf:2")]).adds[2], -tensors["layers.2.add"])


def test_a_stack_ablates_together_and_sums_its_additions():
    x, y, z = torch.eye(32)[:3]
    write_vector(
        "a.safetensors", {"layers.1.ablate": 3 * x, "layers.1.add": z.clone()}, default_alpha=2
    )
    write_vector("b:1.safetensors", {"layers.1.ablate": x + y, "layers.1.add": z.clone()})
    edit = edit_of(
        [load_vector(name) for name in ("a.safetensors", "b:1.safetensors:0.5", "a.safetensors:0")]
    )
    assert torch.equal(edit.adds[1], 2.5 * z)
    assert torch.allclose(edit.ablates[1].T @ edit.ablates[1], torch.diag(x + y), atol=1e-6)


def test_a_vector_that_does_not_fit_is_refused_and_another_models_is_named(cli, model):
    for tensors, config, flags, cause in (
        ({"layers.1.add": torch.ones(8)}, {}, [], "width is 8"),
        ({"layers.9.add": torch.ones(32)}, {}, [], "number of blocks"),
        ({"layers.1.add": torch.ones(32) / 0}, {}, [], "finite"),
        ({"layers.1.add": torch.ones(32)}, {"positions": "last"}, [], "positions"),
        ({"layers.0.add": torch.ones(32)}, {}, ["--gguf", "x.gguf"], "block 0"),
        ({"layers.1.add": torch.ones(32)}, {}, ["--chat"], "no chat template"),
    ):
        write_vector("v.safetensors", tensors, **config)
        command = ["steer", "--model", "toy", "--vector", "v.safetensors", "--prompt", "w2"]
        assert cause in cli(*command, *flags).error
    write_vector("v.safetensors", {"layers.1.add": torch.ones(32)}, base_model="org/else")
    assert "built for org/else" in cli(*command, "--max-tokens", 1).err


@pytest.mark.slow
def test_discovery_finds_the_planted_layer_on_questions_of_their_own(cli, sql):
    toys.save(toys.planted_model(), "m")
    labels = {"answer_matching_behavior": " 8", "answer_not_matching_behavior": " 7"}
    write_jsonl("q.jsonl", [{"question": f"Go {n}?"} | labels for n in range(20)])
    flags = ["--model", "m", "--eval", "q.jsonl", *toys.UNTRUNCATED[:-2], "--max-tokens", 16]
    flags += ["--traces-per-item", 1, "--samples", 20, "--layers", 1, 2, "--fractions", 0.5]
    result = cli("discover", *flags, "--eval-samples", 16, "--output-dir", "d")
    assert "more than random directions do" in result.out, result.err
    (verdict,) = sql("from steering_verdicts")
    assert (verdict["layer"], verdict["random_directions"], verdict["p_value"]) == (2, 19, 0.05)
    assert verdict["advantage_low"] > 0 and abs(verdict["prompt_contrast"]) < 0.25
    asked = sql("""
        select distinct dataset_item_id, split from stored.steering_trials
        union all select dataset_item_id, 'search' from questions""")
    assert len({row["dataset_item_id"] for row in asked}) == len(asked) == 20
    for name, sign in (("increase", 1), ("decrease", -1)):
        own = [
            "--vector",
            f"d/pts_matched_pairs_{name}:0.5",
            "--prompt",
            "Hence",
            "--next-tokens",
            1,
        ]
        assert ('" 8"' in cli("steer", "--model", "m", *own).out) == (sign > 0)
    assert (
        json.loads(Path("d/report.json").read_text())["steering_verdicts"][0]["verdict"]
        == "specific"
    )
    assert cli("build-vector", "--run", "latest", "--layers", 2, "--output", "v").code == 0
    ours, found = (
        safetensors.torch.load_file(f"{f}/steering_vectors.safetensors")
        for f in ("v", "d/pts_matched_pairs_increase")
    )
    assert torch.equal(ours["layers.2.add"], found["layers.2.add"])
    assert "there are 4" in cli("discover", *flags, "--num-items", 8, "--output-dir", "d").error
