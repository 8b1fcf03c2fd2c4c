import numpy as np
import pytest
import torch

import pts
from pts.runners.backend import Edit, Prefix, Request
from pts.runners.backends.local import Local
from pts.runners.models.anatomy import Anatomy
from pts.runners.observer import Observer
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.settings import BackendSettings, SamplingSettings
from pts.schema.records import Intervention
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse
from tests import toys
from tests.samples import store, write_jsonl

EVERY_TOKEN = ["--min-readout-score", 0, "--keep-per-position", 20, "--keep", "strongest"]


@pytest.fixture
def concepts(cli, sql):
    """The ids of the four concepts' latent events at "think"."""
    toys.save(toys.one_direction_model(), "model")
    write_jsonl("q.jsonl", [{"question": "Go?", "answer": 8}])
    flags = ["--model", "model", "--dataset", "q.jsonl", *toys.UNTRUNCATED, *EVERY_TOKEN]
    cli("run", *flags, "--granularity", "latent", "--max-generations", 1, "--probe-stride", 1)
    rows = sql(
        """select label, event_id from latent_metatokens
        where context like '%think' and label in ('secret', 'decoy', 'other', 'spare')"""
    )
    return {row["label"]: row["event_id"] for row in rows}


def test_it_finds_the_direction_that_decides_and_clears_the_others(concepts, cli, sql):
    assert "specific to this direction" in cli("intervene", *concepts.values()).out
    rows = {row["label"]: row for row in sql("from interventions")}
    assert {label: row["verdict"] for label, row in rows.items()} == {
        "secret": "specific",
        **dict.fromkeys(("decoy", "other", "spare"), "not_shown"),
    }
    secret = rows["secret"]
    assert secret["delta_low"] <= secret["delta"] < secret["delta_high"] < -0.8
    assert secret["excess_high"] < -0.8 and secret["prob_random"] > 0.9
    assert [secret["edit_norm"], secret["state_norm"]] == pytest.approx([0.5, 2**0.5], abs=1e-5)
    assert (secret["samples"], secret["token_index"], secret["p_value"]) == (50, 2, 0.05)
    assert (secret["random_directions"], rows["decoy"]["random_directions"]) == (19, 5)
    assert pts.EventStorage("warehouse").get(concepts["secret"]).prob_delta is None
    edited = """select count(*) as n, avg(success::int) as rate
        from rollouts join interventions using (run_id, question_index)
        where label = 'secret' and purpose = 'edited'"""
    assert sql(edited) == [{"n": 50, "rate": secret["prob_edited"]}]
    assert "nothing to add" in cli("intervene", *concepts.values()).err
    assert len(sql("from interventions")) == 4


def test_five_controls_are_too_few_to_call_anything_specific(concepts, cli, sql):
    result = cli("intervene", concepts["secret"], "--random-directions", 5)
    assert "nothing is called specific" in result.err and "p = 0.17" in result.out
    assert sql("select verdict from interventions") == [{"verdict": "unspecific"}]


@pytest.mark.parametrize("controls", [5, 19, 99])
def test_a_direction_like_its_controls_is_seldom_specific(controls):
    """Each direction, the tested one too, has a real effect of its own."""
    rng, rows = np.random.default_rng(0), []
    for trial in range(2000):
        rates = 0.5, *rng.uniform(0.05, 0.95, controls + 1)
        untouched, edited, *others = (Estimate(k, 50) for k in rng.binomial(50, rates).tolist())
        pooled = Estimate(sum(other.successes for other in others), 50 * controls)
        delta, excess = (Effect(0, 0, side, edited).interval() for side in (untouched, pooled))
        rows.append(
            Intervention(
                run_id="r",
                event_id=str(trial),
                mode="add",
                samples=50,
                successes_untouched=untouched.successes,
                successes_edited=edited.successes,
                successes_random=tuple(other.successes for other in others),
                **dict.fromkeys(("strength", "token_index", "state_norm", "edit_norm"), 1),
                **dict(zip(("delta_low", "delta_high"), delta, strict=True)),
                **dict(zip(("excess_low", "excess_high"), excess, strict=True)),
                truncated=0,
            )
        )
    store("warehouse", "r", rows)
    with open_views(Warehouse(), ["interventions"]) as connection:
        (row,) = fetch(
            connection, "select avg((verdict = 'specific')::int) as rate from interventions"
        )
    assert row["rate"] == 0 if controls == 5 else 0.02 < row["rate"] <= 0.05


def test_an_edit_so_large_that_any_direction_does_harm_is_not_specific(concepts, cli, sql):
    cli("intervene", concepts["decoy"], "--mode", "add", "--strength", 100)
    (row,) = sql("from interventions")
    assert row["delta_high"] < 0 and row["verdict"] == "unspecific"
    assert row["edit_norm"] == pytest.approx(100 * row["state_norm"])


def test_removing_what_a_state_lacks_is_no_edit_and_unused_flags_are_named(concepts, cli, sql):
    (row,) = sql("from latent_metatokens where context like '%We' and label = 'secret'")
    result = cli("intervene", row["event_id"], "--temperature", 0, "--oracle", "exact")
    assert sql("select edit_norm, verdict from interventions") == [
        {"edit_norm": 0, "verdict": "no_edit"}
    ]
    assert "--temperature is not used: a run's events keep its 1.0" in result.err
    assert "--oracle is not used: a run's events keep its math" in result.err


def test_an_imported_offset_is_resolved_against_its_source(concepts, cli, sql):
    pivot = {"model_id": "model", "query": "<unk>", "pivot_context": "<unk> We think 8"}
    write_jsonl("old.jsonl", [pivot | {"pivot_token": " <eos>", "prob_before": 0, "prob_after": 1}])
    write_jsonl("gold.jsonl", [{"question": "<unk>", "answer": 8}])
    cli("enrich", "--input-path", "old.jsonl", *EVERY_TOKEN)
    ((event_id,),) = (
        pts.connect()
        .sql("select event_id from latent_metatokens where position = -2 and label = 'secret'")
        .fetchall()
    )
    assert "--dataset" in cli("intervene", event_id).error
    cli("intervene", event_id, "--dataset", "gold.jsonl", *toys.UNTRUNCATED)
    assert sql("select token_index, verdict from interventions") == [
        {"token_index": 2, "verdict": "specific"}
    ]


def test_what_cannot_be_tested_is_refused(concepts, cli):
    assert "no event 'x'" in cli("intervene", "x").error
    assert cli("intervene", "--max-events", 2, "--num-samples", 2).out.count("remove «") == 2
    stored = pts.EventStorage("warehouse")
    forged = stored.get(concepts["secret"]).model_copy(update={"event_id": "forged", "score": 0.9})
    stored.add_event(forged)
    assert "not 0.900" in cli("intervene", "forged").error
    toys.save(toys.markov_model(), "model")
    assert "measured on" in cli("intervene", concepts["secret"]).error


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom", "mamba"])
@pytest.mark.parametrize("position", [1, 5])
def test_every_sampler_path_edits_that_one_state(architecture, position):
    model, prompt, trace = toys.random_model(architecture), (5, 9, 33), (2, 17, 40)
    anatomy, vector = Anatomy(model), 30 * torch.linspace(-1, 1, 32)

    def edit(_, __, output):
        (output if isinstance(output, torch.Tensor) else output[0])[0, position] += vector

    ids = [*prompt, *trace]
    backend = Local(BackendSettings(), Observer(), model)
    sampling = SamplingSettings(temperature=1, top_k=0, top_p=1, max_new_tokens=8)
    plain, edited, after = (
        backend.sample([Request(prompt, Prefix(trace, 3), 0, sampling, own)], lambda *_: None)[0]
        for own in (None, Edit({1: vector}, position=position), None)
    )
    assert after == plain
    with anatomy._blocks[1].register_forward_hook(edit), torch.no_grad():
        logits = model.module(torch.tensor([[*ids, *edited.token_ids]]), use_cache=False).logits[0]
    probs = [logits[5 + n].softmax(-1)[t].item() for n, t in enumerate(edited.token_ids)]
    assert edited.token_probs == pytest.approx(probs, abs=1e-4)
    assert edited.token_probs != pytest.approx(plain.token_probs, abs=1e-3)


def test_a_weak_readout_that_is_gone_is_not_taken_for_the_same(concepts, cli, sql):
    (faint,) = sql("select event_id from latent_metatokens order by readout_score limit 1")
    storage = pts.EventStorage("warehouse")
    event = storage.get(faint["event_id"])
    assert event.score < 0.001
    storage.add_event(event.model_copy(update={"event_id": "claimed", "score": 0.015}))
    assert "not 0.015" in cli("intervene", "claimed").err
