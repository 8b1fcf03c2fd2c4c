"""LoopFormer's executor-v2: the loader against a plain forward pass, and a trained one stopping."""

import copy
import json
from pathlib import Path

import pytest
import torch
from torch.nn.functional import layer_norm, linear

import pts
from pts.runners.models.loading import LanguageModel
from tests import toys
from tests.looped.plain import load, outputs_of, rows
from tests.samples import write_jsonl

CONTROLLERS = ("gru", "affine_suffix", "shared_number")
SYMBOLS = ["A", "B", "C"]
WORDS = ["<unk>", toys.EOS, *SYMBOLS, *"0123456789", "Start:", "Steps:", "Answer:"]
ASKED = [("A B C C B A", "B", "3"), ("B B A C A C", "C", "12"), ("C A B A A B", "A", "7")]
SHAPES = {
    "gru": {f"{part}.0.{end}": (32,) for part in ("context", "observation") for end in "wb"}
    | {"context.1.w": (5, 32), "context.1.b": (5,), "observation.1.w": (5, 32)}
    | {"observation.1.b": (5,), "cell.weight_ih": (15, 5), "cell.weight_hh": (15, 5)}
    | {"cell.bias_ih": (15,), "cell.bias_hh": (15,), "readout.w": (1, 5), "readout.b": (1,)},
    "affine_suffix": {"context.w": (1, 8 * 32), "context.b": (1,)},
    "shared_number": {"context.gain": (1,), "context.token_value.w": (1, 32)}
    | {"context.token_value.b": (1,)},
}
SCALAR = {"cell.w": (1, 1), "cell.b": (1,), "readout.w": (1, 1), "readout.b": (1,)}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    from tokenizers.pre_tokenizers import Digits, Sequence, WhitespaceSplit

    tokenizer = toys.word_tokenizer(WORDS)
    tokenizer.backend_tokenizer.pre_tokenizer = Sequence([WhitespaceSplit(), Digits(True)])
    model = LanguageModel("base", toys.random_model("llama").module, tokenizer)
    return str(toys.save(model, tmp_path_factory.mktemp("base")))


def random_checkpoint(base, scope="recurrent", kind="gru", **options):
    """Return its settings, its tensors, and the base model as they change it."""
    torch.manual_seed(2)
    changed, weights = copy.deepcopy(toys.random_model("llama").module), {}
    names = {"recurrent.layers.0": "model.layers.1", "recurrent.layers.1": "model.layers.2"}
    if scope == "full":
        names |= {"prelude.layers.0": "model.layers.0", "coda.layers.0": "model.layers.3"}
        names |= {"prelude.embed_tokens": "model.embed_tokens", "coda.norm": "model.norm"}
        names |= {"coda.lm_head": "lm_head"}
    for saved, own in names.items():
        for name, weight in changed.get_submodule(own).state_dict().items():
            if scope != "lora":
                weights[f"{saved}.{name}"] = weight.add_(torch.randn_like(weight) / 20)
            elif name.endswith(("q_proj.weight", "v_proj.weight")):
                down, up = torch.randn(2, 32) / 9, torch.randn(len(weight), 2) / 9
                stem = f"{saved}.{name.removesuffix('weight')}lora_"
                weights |= {f"{stem}A.default.weight": down, f"{stem}B.default.weight": up}
                weight += 3 * up @ down
    options = {"isolated": True, "bridge": True, "direct_readout": True} | options
    shapes = {f"completion_head.{k}": v for k, v in (SCALAR | SHAPES[kind]).items()}
    if kind == "gru":
        del shapes["completion_head.cell.w"], shapes["completion_head.cell.b"]
    if options["bridge"]:
        shapes |= {"bridge.gain": (32,), "bridge.projection.w": (32, 32)}
    if options["direct_readout"]:
        shapes |= {"state_head.w": (3, 32), "state_head.b": (3,)}
    for name, shape in shapes.items():
        ending = {".w": "eight", ".b": "ias"}.get(name[-2:], "")
        weights[name + ending] = torch.randn(shape) / 2
    options |= {"train_scope": scope, "controller_size": 5, "prefix_reuse": True}
    config = {"format": "loopformer-executor-v2", "base_model": base, "symbols": SYMBOLS}
    config |= {"recurrent_start": 1, "recurrent_end": 3, "lora_rank": 2, "lora_alpha": 6}
    config["executor"] = options | ({} if kind == "gru" else {"controller_kind": kind})
    return config, weights, changed


def saved(config, weights):
    Path("step").mkdir(exist_ok=True)
    torch.save(weights, "step/adapter_model.pt")
    write_jsonl("step/recurrent_config.json", [config])
    return "step"


@torch.no_grad()
def plain_loops(module, weights, options, rules, start, count):
    """Yield the coda's, the direct and the stop logits, from one token and a frozen cache."""
    opening, inner = [*rules.split(), "Start:", start], module.model
    whole = [*opening, "Steps:", *count, "Answer:"]

    def ids(words):
        return torch.tensor([[WORDS.index(word) for word in words]])

    def through(layers, state, words):
        rotation = inner.rotary_emb(state, torch.tensor([[len(words) - 1]]))
        for layer in layers:
            cache = module(ids(words[:-1]), use_cache=True).cache
            state = inner.layers[layer](state, position_embeddings=rotation, cache=cache)
        return state

    def layer(name, x, function=linear, *shape):
        own = (weights[f"completion_head.{name}.{end}"].to(x) for end in ("weight", "bias"))
        return function(x, *shape, *own)

    def squashed(name, x):
        return layer(f"{name}.1", layer(f"{name}.0", x, layer_norm, (32,))).tanh()

    def rms(x):
        return (x.pow(2).mean() + 1e-6).sqrt()

    kind, embedded = options.get("controller_kind", "gru"), inner.embed_tokens(ids(whole))
    if kind == "gru":
        memory = squashed("context", through([0], embedded[:, -1:], whole)[0])
        cell = torch.nn.GRUCell(5, 5)
        cell.load_state_dict({k: weights[f"completion_head.cell.{k}"] for k in cell.state_dict()})
    elif kind == "affine_suffix":
        memory = layer("context", embedded[0, -8:].reshape(1, -1))
    else:
        memory = 0
        for digit in inner.embed_tokens(ids(count))[0].double():
            value = layer("context.token_value", digit)
            memory = weights["completion_head.context.gain"].double() * memory + value
    seen = [*opening, "Answer:"] if options["isolated"] else whole
    state = first = through([0], embedded[:, -1:], seen)
    while True:
        state = through([1, 2], state, seen)
        logits = module.lm_head(inner.norm(through([3], state, seen)))[0, 0, 2:5]
        head = [weights.get(f"state_head.{end}") for end in ("weight", "bias")]
        if kind == "gru":
            memory = cell(squashed("observation", state[0]), memory)
        else:
            memory = layer("cell", memory)
        direct = linear(state[0, 0], *head) if options["direct_readout"] else None
        yield logits, direct, layer("readout", memory).item()
        if options["bridge"]:
            scaled = weights["bridge.gain"] * state * rms(first) / rms(state)
            state = linear(scaled, weights["bridge.projection.weight"])


@pytest.mark.parametrize(
    ("scope", "kind", "options"),
    [
        ("recurrent", "gru", {}),
        ("lora", "affine_suffix", {"direct_readout": False}),
        ("full", "shared_number", {}),
        ("full", "gru", {"isolated": False, "bridge": False}),
    ],
)
def test_the_loader_equals_a_plain_forward_pass(base, scope, kind, options):
    config, weights, changed = random_checkpoint(base, scope, kind, **options)
    prompts = [f"{rules}\nStart: {start}\nSteps: {d}\nAnswer:" for rules, start, d in ASKED]
    ours = outputs_of(load(saved(config, weights)), 3, prompts, SYMBOLS[::-1])
    for row, asked in enumerate(ASKED):
        expected = plain_loops(changed, weights, config["executor"], *asked)
        for output, (logits, direct, stop) in zip(ours, expected, strict=False):
            assert torch.allclose(output.logits[row].flip(0), logits, atol=1e-3)
            assert output.stop_logit[row].item() == pytest.approx(stop, abs=1e-4)
            if direct is None:
                assert output.direct_logits is None
            else:
                assert torch.allclose(output.direct_logits[row].flip(0), direct, 1e-4, 1e-3)


def test_what_does_not_fit_is_refused_by_name(base):
    config, weights, _ = random_checkpoint(base)
    for options, changes, cause in [
        ({"halting": "act"}, {}, "halting"),
        ({"controller_kind": "lstm"}, {}, "controller_kind"),
        ({"controller_size": 6}, {}, r"context\.1\.weight has the shape \[5, 32\]"),
        ({"bridge": False}, {}, r"has 'bridge\.gain'"),
        ({"train_scope": "full"}, {}, r"lacks prelude\.layers\.0"),
        ({}, {"bridge.gain": None}, r"lacks bridge\.gain"),
        ({}, {"recurrent.layers.1.mlp.up_proj.weight": None}, r"lacks recurrent\.layers\.1\.mlp"),
    ]:
        own = {name: weight for name, weight in (weights | changes).items() if weight is not None}
        with pytest.raises(pts.PtsError, match=cause):
            load(saved(config | {"executor": config["executor"] | options}, own))


def test_its_heads_say_nothing_of_a_task_that_they_were_not_made_for(base):
    model = load(saved(*random_checkpoint(base, kind="shared_number")[:2]))
    (output,) = outputs_of(model, 1, ["A B Answer:"], ["A", "B"])
    assert (output.stop_logit, output.direct_logits) == (None, None)


def train_sweep_and_stop(cli, controller, steps, tasks):
    sizes = ["--train-rows", 1, "--test-rows", tasks, "--depths", "1-5"]
    cli("tasks", "pointer", "--seed", 3, "--output", ".", *sizes)
    assert cli("loop", "train", "--output", "m", "--executor", controller, "--steps", steps).out
    flags = ["loop", "sweep", "--model", "m", "--tasks", "test.jsonl", "--loops", 6]
    assert "The direct head against the coda" in cli(*flags).out
    assert "held_out" in cli(*flags, "--stop-policy", "stop_head", "--stop-threshold", 0.5).out
    columns = "select example_id, executed_loops, prediction, columns('_stop$'), cap_fallback"
    real = rows(f"{columns} from stop_decisions where latency_seconds > 0 order by all")
    replayed = f"{columns} from replay_stops('stop_head', threshold := 0.5) order by all"
    assert (len(real), real) == (tasks, rows(replayed))
    trained = "select exact_stop_rate from stop_cohorts where cohort = 'trained'"
    assert rows(trained) == [(1,)]


@pytest.mark.parametrize("controller", CONTROLLERS)
def test_a_trained_executor_really_stops_where_its_replay_does(cli, controller):
    train_sweep_and_stop(cli, controller, steps=8, tasks=10)
    config = json.loads(Path("m/recurrent_config.json").read_text())
    assert config["format"] == "loopformer-executor-v2"
    assert config["executor"]["controller_kind"] == controller
    assert "other settings" in cli("loop", "train", "--output", "m", "--executor", "gru").error
    assert "another model" in cli("loop", "train", "--output", "m").error


@pytest.mark.slow
def test_a_fully_trained_executor_follows_the_rules_and_replays(cli):
    train_sweep_and_stop(cli, "gru", steps=200, tasks=100)
    ((accuracy,),) = rows("select accuracy from stop_cohorts where cohort = 'trained'")
    assert accuracy >= 0.95
    assert cli("replay", "latest").code == 0
