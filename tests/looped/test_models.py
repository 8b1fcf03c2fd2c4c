import json
import math
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import pts
from pts.ingest.pointer import SYMBOLS, non_repeating_pointer
from pts.runners.jobs import sweep
from pts.runners.looped.language_models import SplitModel
from pts.runners.looped.loading import load_looped
from pts.runners.looped.settings import LoopModelChoice
from pts.runners.looped.tiny import TinyLooped
from pts.runners.models.loading import LanguageModel
from tests import toys
from tests.looped.plain import ANSWERS, PROMPTS, ids_of, logits_of
from tests.samples import write_jsonl

TASKS = ["--tasks", "tasks/test.jsonl"]
SCRIPTED = """
import pts

class Scripted:
    revision = "1"
    def loops(self, prompts, answers):
        for logits, state in [([0, 0, -9], [3, 4]), ([1, 3, 0], [6, 8]), ([1, 3, 0], [0, 0])]:
            yield pts.LoopOutput([logits] * len(prompts), [state] * len(prompts))
"""


def plain_logits(module):
    return torch.cat([module(ids_of(p), use_cache=False).logits[:, -1, 2:5] for p in PROMPTS])


@pytest.fixture
def tasks(cli):
    cli("tasks", "pointer", "--seed", 3, "--output", "tasks", "--train-rows", 1, "--test-rows", 40)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    from pts.cli import main

    folder = tmp_path_factory.mktemp("tiny")
    main(
        ["loop", "train", "--output", str(folder), "--stop-head", "--seed", "11", "--steps", "300"]
    )
    return folder


@pytest.mark.slow
def test_the_demo_meets_the_recipes_checks(cli, sql):
    assert sum(p.numel() for p in TinyLooped(stop_head=False).parameters()) == 40_410
    out = cli("loop", "demo").out
    assert all(word in out for word in ("by task depth and loop", "repairs", "damages", "Survival"))
    deep, _, early = (row["run_id"] for row in sql("from runs order by run_number"))
    accuracy = {
        r["task_depth"]: r["final_accuracy"]
        for r in sql(f"from depth_summary where run_id = '{deep}'")
    }
    assert min(accuracy[depth] for depth in (1, 2, 3, 4)) >= 0.95
    assert accuracy[8] >= 0.75 > 0.5 >= accuracy[16]
    rows = sql(f"from repair_damage where run_id = '{early}' and scope = 'post_nominal'")
    assert (
        min(sum(row[kind] for row in rows) for kind in ("wrong_to_right", "right_to_wrong")) >= 20
    )
    losses = [
        json.loads(p.read_text())["validation_loss"] for p in Path("tiny-looped").rglob("*.json")
    ]
    assert json.loads(Path("tiny-looped/tiny_config.json").read_text())["validation_loss"] == min(
        losses
    )


def test_readouts_hold_the_values_worked_out_by_hand(cli, sql):
    Path("scripted.py").write_text(SCRIPTED)
    write_jsonl(
        "t.jsonl", [{"prompt": "p", "answers": ["T", "F", "X"], "step_targets": ["F", "F"]}]
    )
    flags = ["loop", "sweep", "--model", "scripted.py:Scripted", "--tasks", "t.jsonl", "--loops"]
    assert cli(*flags, 3).code == 0
    tie, second, third = sql("from readouts order by loop_index")
    assert (tie["prediction"], tie["final_margin"], tie["target_rank"]) == ("T", 0, 2)
    assert (tie["answer_entropy"], tie["update_norm"]) == (
        pytest.approx(math.log(2), abs=1e-3),
        None,
    )
    expected = {"intermediate_margin": 2, "predicted_margin": 2, "state_norm": 10, "update_norm": 5}
    assert second.items() >= (expected | {"state_cosine": 1, "is_correct": True}).items()
    assert second["intermediate_loss"] == pytest.approx(math.log(math.e + math.e**3 + 1) - 3)
    assert (third["intermediate_loss"], third["state_cosine"], third["post_completion"]) == (
        None,
        None,
        True,
    )
    assert [r["transition_type"] for r in sql("from transitions order by loop_index")] == [
        "wrong_to_right",
        "right_to_right",
    ]
    assert "below the deepest task's 2 steps" in cli(*flags, 1).error
    assert "gave 3 loops, not 4" in cli(*flags, 4).error


@pytest.mark.parametrize(
    ("policy", "threshold"),
    [
        ("requested_depth", None),
        ("stability", None),
        ("margin", 5),
        ("entropy", 0.05),
        ("stop_head", 0.5),
        ("learned", 0.6),
    ],
)
def test_real_stopping_equals_its_replay(cli, sql, tasks, tiny, policy, threshold):
    flags = ["loop", "sweep", "--model", tiny, *TASKS, "--terminal", "--loops", 10]
    cli(*flags)
    head = [4.0, -3.0, 0.2, -1.0, 2.0, -1.0] if policy == "learned" else None
    if head:
        torch.save({"linear.weight": torch.tensor([head[:5]]), "bias": torch.tensor(-1)}, "h.pt")
        flags += ["--head", "h.pt"]
    assert (
        cli(
            *flags, "--stop-policy", policy, *(["--stop-threshold", threshold] if threshold else [])
        ).code
        == 0
    )
    columns = "select example_id, executed_loops, correct, columns('_stop$'), cap_fallback"
    real = sql(f"{columns} from stop_decisions where latency_seconds > 0 order by all")
    assert len(real) == 40
    arguments = f"'{policy}', threshold := {threshold or 'null'}, head := {head or 'null'}"
    assert real == sql(f"{columns} from replay_stops({arguments}) order by all")
    if head:
        assert {row["exact_stop"] for row in real} == {True, False}
        write_jsonl("h.json", [{"weight": head[:5], "bias": 0, "scale": 2}])
        flags += ["--head", "h.json", "--stop-policy", policy, "--stop-threshold", 0.5]
        assert "no stopping head" in cli(*flags).error
    if policy == "stop_head":
        assert all(row["exact_stop"] for row in sql("from stop_decisions where task_depth <= 4"))


def test_an_interrupted_sweep_resumes_to_the_whole_one(cli, sql, tasks, tiny, monkeypatch):
    flags, events, calls = ["loop", "sweep", "--model", tiny, *TASKS], sweep._events, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return events(*arguments)

    cli(*flags, "--batch-size", 7, "--warehouse", "whole")
    monkeypatch.setattr(sweep, "_events", interrupted)
    assert cli(*flags, "--batch-size", 7).code == 130
    assert "Resuming" in cli(*flags).err
    assert "already complete" in cli(*flags).err
    assert len(calls) == 6 + 1
    for view in ("readouts", "transitions"):
        assert sql(f"from {view} order by all") == sql(
            f"from {view} order by all", "--warehouse", "whole"
        )


def test_two_precisions_pair_up(cli, sql, tasks, tiny):
    for dtype in ("fp32", "bf16"):
        cli("loop", "sweep", "--model", tiny, *TASKS, "--dtype", dtype)
    first = sql("from runs order by run_number")[0]["run_id"]
    changes = [row["max_margin_change"] for row in sql(f"from compare_sweeps('{first}', 'latest')")]
    assert (len(changes), min(changes) > 0) == (40, True)


@pytest.mark.parametrize("architecture", toys.ARCHITECTURES)
@pytest.mark.parametrize("fixed_prompt", [False, True])
def test_one_loop_gives_the_plain_models_logits(architecture, fixed_prompt):
    model = toys.random_model(architecture)
    first, second = logits_of(SplitModel(model, 1, 3, fixed_prompt=fixed_prompt), 2)
    assert torch.allclose(first, plain_logits(model.module), atol=1e-4)
    assert not torch.allclose(first, second, atol=1e-2)


def test_two_full_sequence_loops_equal_a_model_with_the_blocks_repeated():
    model, unrolled = toys.random_model("llama"), toys.new_random_model("llama").module
    unrolled.model.layers = torch.nn.ModuleList(
        unrolled.model.layers[n] for n in (0, 1, 2, 1, 2, 3)
    )
    unrolled.config.num_hidden_layers = 6
    ours = logits_of(SplitModel(model, 1, 3, fixed_prompt=False), 2)[1]
    assert torch.allclose(ours, plain_logits(unrolled), atol=1e-4)


def test_a_fixed_prompt_loop_equals_one_token_against_a_frozen_cache():
    model, ids = toys.random_model("llama"), ids_of(PROMPTS[0])
    module, inner = model.module, model.module.model
    state = inner.embed_tokens(ids[:, -1:])
    rotation = inner.rotary_emb(state, torch.tensor([[ids.shape[1] - 1]]))
    for layer in (0, 1, 2, 1, 2, 1, 2, 3):
        cache = module(ids[:, :-1], use_cache=True).cache
        state = inner.layers[layer](state, position_embeddings=rotation, cache=cache)
    ours = logits_of(SplitModel(model, 1, 3, fixed_prompt=True), 3)[2, 0]
    assert torch.allclose(ours, module.lm_head(inner.norm(state))[0, 0, 2:5], atol=1e-4)


@pytest.fixture
def lora():
    torch.manual_seed(1)
    merged, weights = toys.new_random_model("llama").module, {}
    for layer in (0, 1):
        for name, rows in (("q_proj", 32), ("v_proj", 16)):
            down, up = torch.randn(2, 32) / 9, torch.randn(rows, 2) / 9
            stem = f"recurrent.layers.{layer}.self_attn.{name}"
            weights |= {f"{stem}.lora_A.default.weight": down, f"{stem}.lora_B.default.weight": up}
            getattr(merged.model.layers[1 + layer].self_attn, name).weight.data += 3 * up @ down
    head = torch.nn.Sequential(
        torch.nn.LayerNorm(32), torch.nn.Linear(32, 8), torch.nn.GELU(), torch.nn.Linear(8, 1)
    )
    weights |= {f"completion_head.network.{k}": v for k, v in head.state_dict().items()}
    config = {"format": "loopformer-stage1-completion-v1", "recurrent_start": 1, "recurrent_end": 3}
    config |= {
        "base_model": toys.save(toys.random_model("llama"), "base"),
        "lora_rank": 2,
        "lora_alpha": 6,
    }

    def load(extra_weights=(), **changes):
        Path("step").mkdir(exist_ok=True)
        torch.save(weights | dict(extra_weights), "step/adapter_model.pt")
        write_jsonl(
            "step/recurrent_config.json",
            [config | {"symbols": ANSWERS, "token_ids": [2, 3, 4]} | changes],
        )
        return load_looped(LoopModelChoice(model="step", device="cpu"), loops=2, seed=0).model

    return SimpleNamespace(load=load, merged=merged, head=head)


def test_a_lora_checkpoint_equals_its_merged_weights(lora):
    with torch.inference_mode():
        output = next(lora.load().loops(PROMPTS, ANSWERS))
    assert torch.allclose(output.logits, plain_logits(lora.merged), atol=1e-4)
    assert torch.allclose(output.stop_logit, lora.head(output.state.clone())[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"format": "loopformer-executor-v2"}, "loopformer-executor-v2"),
        ({"recurrence_mode": "isolated"}, "isolated"),
        ({"extra_weights": {"bridge.gain": torch.ones(1)}}, "bridge.gain"),
        ({"recurrent_end": 4}, "recurrent.layers.2"),
        ({"token_ids": [9, 9, 9]}, "token_ids"),
    ],
)
def test_other_lora_variants_are_refused_by_name(lora, changes, name):
    with pytest.raises(pts.PtsError, match=name):
        lora.load(**changes)


SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "head_dim": 8,
    "initializer_range": 0.3,
}
NATIVE = {
    "dory": (
        "n_recurrent_loops",
        {
            "num_hidden_layers": 4,
            "n_input_layers": 1,
            "n_output_layers": 1,
            "intermediate_size": 48,
        },
    ),
    "hrm_text": ("H_cycles", {"num_hidden_layers": 2, "intermediate_size": 48}),
    "inkling2_loop_text": (
        "loop_num_passes",
        {"num_hidden_layers": 6, "n_layers_per_attn_res_block": 2, "unpadded_vocab_size": 64}
        | {
            "loop_layer_index_start": 2,
            "loop_layer_index_end": 4,
            "loop_gate_rank": 4,
            "eos_token_id": 1,
        }
        | {"num_key_value_heads": 2, "swa_num_attention_heads": 4, "swa_num_key_value_heads": 2}
        | {
            "swa_head_dim": 8,
            "moe_intermediate_size": 16,
            "n_routed_experts": 4,
            "num_experts_per_tok": 2,
        },
    ),
}


@pytest.mark.parametrize("kind", NATIVE)
def test_a_native_loop_equals_the_model_built_with_that_many(kind):
    setting, sizes = NATIVE[kind]

    def build(count):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(
            AutoConfig.for_model(kind, **SIZES | sizes | {setting: count})
        ).eval()

    toys.save(LanguageModel(kind, build(2), toys.random_model("llama").tokenizer), "native")
    ours = logits_of(
        load_looped(LoopModelChoice(model="native", device="cpu"), loops=3, seed=0).model, 3
    )
    for count in (2, 3):
        module = build(count)
        module.load_state_dict(build(2).state_dict())
        assert torch.allclose(ours[count - 1], plain_logits(module), atol=1e-4)
    assert not torch.allclose(ours[0], ours[1], atol=1e-4)


def test_smollm_with_one_loop_gives_its_own_logits(smollm):
    prompt = non_repeating_pointer(random.Random(0), 2).prompt
    ids = smollm.tokenizer(prompt, return_tensors="pt").input_ids
    symbols = [smollm.tokenizer(f" {symbol}").input_ids[0] for symbol in SYMBOLS]
    ours = logits_of(SplitModel(smollm, 8, 22, fixed_prompt=False), 1, [prompt], SYMBOLS)
    assert torch.allclose(ours[0], smollm.module(ids).logits[:, -1, symbols], atol=1e-3)


@pytest.mark.slow
def test_a_real_sweep_and_baseline_run(cli, sql, tasks, smollm):
    flags = ["--model", smollm.model_id, *TASKS, "--limit", 2]
    assert "--loop-layers" in cli("loop", "sweep", *flags).error
    assert cli("loop", "sweep", *flags, "--loop-layers", 8, 22, "--mode", "fixed_prompt").code == 0
    assert "One answer per example" in cli("loop", "baseline", *flags).out
    assert len(sql("from readouts")) == 2 * 2 + 2


def test_a_baseline_is_strict_and_keeps_invalid_answers(cli, sql):
    end = {toys.EOS: 1.0}
    chain = {
        "<unk>": {"T": 1.0},
        "chatty": {"So": 1.0},
        "So": {"T": 1.0},
        "on": {"on": 1.0},
        "T": end,
        toys.EOS: end,
    }
    rows = [("q", "T"), ("q", "F"), ("chatty", "T"), ("on", "T")]
    write_jsonl(
        "t.jsonl", [{"prompt": p, "answers": ["T", "F"], "final_target": t} for p, t in rows]
    )
    cli(
        "loop",
        "baseline",
        "--model",
        toys.save(toys.markov_model(chain), "m"),
        "--tasks",
        "t.jsonl",
    )
    assert sql("select examples, accuracy, invalid, truncated from single_answer_accuracy") == [
        {"examples": 4, "accuracy": 0.25, "invalid": 2, "truncated": 1}
    ]
