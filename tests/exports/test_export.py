from pathlib import Path

import datasets
import pytest
import torch

import pts
from pts.exports import files
from tests import toys
from tests.samples import latent, legacy_anchor, legacy_token, read_jsonl, write_jsonl

FORMATS = ["causal_events", "metatokens", "pivotal_tokens", "thought_anchors", "dpo", "steering"]
FORMATS += ["kto", "stepwise"]
CONTEXT = "<unk> We think first. Then"


def load(path):
    builder = "parquet" if path.endswith(".parquet") else "json"
    return datasets.load_dataset(builder, data_files=path, split="train", cache_dir="cache")


@pytest.fixture
def export(cli):
    def run(form, *flags):
        result = cli("export", "--format", form, "--output-path", "out.jsonl", *flags)
        assert result.code == 0, result.err
        return read_jsonl("out.jsonl")

    return run


@pytest.fixture
def searched(cli, markov_flags):
    assert cli("run", *markov_flags, "--granularity", "all", "--num-samples", 200).code == 0


@pytest.fixture
def batches(sql):
    """Return the purposes of the DPO exports' stored rollouts, with how many each has."""
    query = """
        select purpose, count(*) as n from rollouts semi join pairs using (run_id, question_index)
        group by all"""
    return lambda: {row["purpose"]: row["n"] for row in sql(query)}


def markov_pivot(label, after, **fields):
    token_id = list(toys.CHAIN).index(label.strip())
    values = {"prob_before": 0.5, "prob_after": after, "prob_delta": after - 0.5, "query": "<unk>"}
    place = {"model_id": "unknown", "pivot_context": CONTEXT, "pivot_token_id": token_id}
    return legacy_token(label, **values | place | fields)


def assert_true_to_the_chain(pairs):
    for pair in pairs:
        for side in ("chosen", "rejected"):
            truth = toys.success_probability(pair[side].strip())
            assert pair["metadata"][f"prob_{side}"] == pytest.approx(truth, abs=0.12)
        assert pair["metadata"]["prob_chosen"] > pair["metadata"]["prob_rejected"] + 0.5


def test_every_export_loads_in_datasets_with_stable_types(cli, searched):
    cli("import", write_jsonl("old.jsonl", [legacy_token(), legacy_anchor()]))
    (run, _) = cli("runs", "--format", "json").json
    for form in FORMATS:
        only = ["--run", run["run_id"], "--select-layer", 1] if form == "steering" else []
        only = only or ["--allow-mixed"]
        for name in (f"{form}.jsonl", f"{form}.parquet"):
            assert cli("export", "--format", form, "--output-path", name, *only).code == 0
        as_json, as_parquet = load(f"{form}.jsonl"), load(f"{form}.parquet")
        assert len(as_json) == len(as_parquet) == len(read_jsonl(f"{form}.jsonl"))
        for record in (as_json[0], as_parquet[0]):
            named = record["metadata"] if form in ("dpo", "kto", "stepwise") else record
            assert all(named[key] == run[key] for key in ("run_id", "model_id", "grader"))
        assert "null" not in str(as_parquet.features)
        for name in {"prob_delta", "query", "label", "pivot_token", "chosen"} & {*as_json.features}:
            assert list(as_json[name]) == pytest.approx(list(as_parquet[name]))
    assert cli("import", "causal_events.parquet", "steering.jsonl").out.count(": 0 added") == 2
    assert "0 rejected" in cli("import", "pivotal_tokens.jsonl", "--warehouse", "other").out


def test_a_file_of_two_models_is_refused_unless_it_is_copied_whole(cli, export):
    write_jsonl("e.jsonl", [legacy_token(), legacy_token(model_id="other")])
    flags = ["--input-path", "e.jsonl", "--format", "pivotal_tokens", "--output-path", "o.jsonl"]
    assert "the models differ" in cli("export", *flags).error
    assert len(export("causal_events", "--input-path", "e.jsonl", "--min-prob-delta", 0)) == 2


@pytest.mark.slow
def test_a_large_file_whose_shape_changes_late_still_loads(export):
    plain = [legacy_token(f"t{n}", dataset_id=None, pivot_context="x" * 9000) for n in range(1300)]
    late = legacy_token(timestamp="2026-12-25T16:57:23.5", novel=[1])
    write_jsonl("e.jsonl", [*plain, late])
    for form in ("pivotal_tokens", "causal_events"):
        assert len(export(form, "--input-path", "e.jsonl")) == 1301
        assert Path("out.jsonl").stat().st_size > files._SNIFFED_BYTES
        assert len(load(str(Path("out.jsonl").rename(f"{form}.jsonl")))) == 1301


def test_each_threshold_judges_its_own_scale(export):
    events = [legacy_token(), legacy_token("weak", prob_delta=0.05), {"pivot_token": "unmeasured"}]
    lens = [latent(*args, model_id="Qwen/Qwen3-0.6B") for args in (("loud", 0.9), ("faint", 0.05))]
    write_jsonl("e.jsonl", [*events, *(event.to_dict() for event in lens)])
    kept = export("causal_events", "--input-path", "e.jsonl", "--min-score", 0.5)
    assert [record["label"] for record in kept] == [" Wait", "unmeasured", "loud"]
    assert len(export("metatokens", "--input-path", "e.jsonl", "--min-prob-delta", 1)) == 2


def test_vectors_of_one_pivot_from_two_layers_both_survive(export):
    rows = [legacy_token(steering_vector=[float(n)], steering_layer=n) for n in (19, 23)]
    pts.EventStorage(write_jsonl("saved.jsonl", rows)).save()
    for name in ("saved.jsonl", write_jsonl("e.jsonl", rows)):
        found = export("steering", "--input-path", name)
        assert [(r["steering_layer"], r["steering_vector"]) for r in found] == [
            (19, [19]),
            (23, [23]),
        ]


def test_the_legacy_shapes_come_back(export):
    write_jsonl("e.jsonl", [legacy_token(), legacy_anchor()])
    assert export("pivotal_tokens", "--input-path", "e.jsonl") == [legacy_token()]
    (anchor,) = export("thought_anchors", "--input-path", "e.jsonl")
    expected = legacy_anchor(sentence_category="verification")
    del expected["verification_score"]
    assert anchor.items() >= expected.items()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--format", "metatokens"], "it is a pivotal_token"),
        (["--format", "pivotal_tokens", "--min-prob-delta", 0.9], "under --min-prob-delta 0.9"),
        (["--format", "dpo"], "needs gold answers from --dataset"),
        (["--format", "dpo", "--find-rejected-tokens"], "needs gold answers from --dataset"),
        (["--format", "csv"], "format is 'csv'"),
        (["--format", "dpo", "--hf-push"], "--hf-repo-id"),
    ],
)
def test_an_empty_export_says_why_and_writes_nothing(cli, flags, cause):
    write_jsonl("e.jsonl", [legacy_token()])
    assert (
        cause in cli("export", "--input-path", "e.jsonl", "--output-path", "o.jsonl", *flags).error
    )
    assert not Path("o.jsonl").exists()


def test_stored_rollouts_choose_a_partner_and_fresh_ones_confirm_it(searched, export, batches):
    pairs = export("dpo", "--num-samples", 100, "--granularity", "token")
    assert batches() == dict.fromkeys(["confirm", "size"], 2 * 100 * len(pairs))
    assert all(pair["metadata"]["counterpart_verified"] for pair in pairs)
    assert pairs[0]["metadata"]["grader_version"] == export("pivotal_tokens")[0]["grader_version"]
    assert_true_to_the_chain(pairs)
    planted = [p for p in pairs if (p["chosen"], p["rejected"]) == (" carry", " drop")]
    assert {p["metadata"]["prob_delta"] > 0 for p in planted} == {True, False}
    assert all(pair["prompt"].endswith("first. Then") for pair in planted)
    signs = [p["metadata"]["prob_delta"] > 0 for p in export("dpo", "--balance", "--max-pairs", 5)]
    assert sorted(signs) == [False, False, True, True]


def test_a_partner_is_sampled_where_stored_rollouts_are_too_few(cli, markov_flags, export, batches):
    cli(
        "run",
        *markov_flags,
        "--search",
        "bisect",
        "--num-samples",
        4,
        "--max-generations",
        2,
        "--min-prob",
        0,
        "--max-prob",
        1,
    )
    pairs = export("dpo", "--num-samples", 200)
    assert pairs and batches().keys() >= {"token", "choose", "confirm", "size"}
    assert_true_to_the_chain(pairs)


def test_imported_pivots_are_measured_again_and_a_false_one_gets_no_pair(
    cli, export, markov_folder
):
    false = markov_pivot(" think", 0.9, pivot_context="<unk> We")
    write_jsonl("e.jsonl", [markov_pivot(" carry", 1.0), markov_pivot(" drop", 0.2), false])
    write_jsonl("q.jsonl", [{"question": "<unk>", "answer": 8}])
    flags = ["--input-path", "e.jsonl", "--model", markov_folder, "--dataset", "q.jsonl"]
    pairs = export("dpo", *flags, *toys.UNTRUNCATED, "--num-samples", 200, "--save-tokens")
    assert [(p["chosen"], p["rejected"]) for p in pairs] == [(" carry", " drop")] * 2
    assert_true_to_the_chain(pairs)
    # The saved tokens carry their partners, so pairing them again needs no model.
    assert [
        pairs[0]["metadata"][key] for key in ("model_id", "grader", "counterpart_verified")
    ] == [str(markov_folder), "math", True]
    saved = ["--input-path", "out.jsonl.tokens.jsonl", "--tokens-output-path", "t.parquet"]
    assert export("dpo", *saved) == export("dpo", "--input-path", "t.parquet") == pairs
    edited = read_jsonl("out.jsonl.tokens.jsonl")[0] | {"rejected_token": " We"}
    (pair,) = export("dpo", "--input-path", write_jsonl("edited.jsonl", [edited]))
    assert (pair["rejected"], pair["metadata"]["counterpart_verified"]) == (" We", False)


def test_a_files_own_rates_verify_nothing(cli, export, markov_folder):
    claim = {"pivot_context": "<unk> We", "rejected_token": " ponder", "rejected_prob": 0.1}
    write_jsonl("e.jsonl", [markov_pivot(" think", 0.9, **claim)])
    for name in ("e.jsonl", "out.jsonl.tokens.jsonl"):
        (pair,) = export("dpo", "--input-path", name, *["--save-tokens"] * (name == "e.jsonl"))
        assert (pair["rejected"], pair["metadata"]["counterpart_verified"]) == (" ponder", False)
    arguments = ["export", "--format", "dpo", "--input-path", "e.jsonl", "--output", "o.jsonl"]
    assert "counterpart_verified false" in cli(*arguments).err
    write_jsonl("q.jsonl", [{"question": "<unk>", "answer": 8}])
    flags = ["--model", markov_folder, "--dataset", "q.jsonl", *toys.UNTRUNCATED]
    assert "export is empty" in cli(*arguments, *flags).error


def test_steering_vectors_are_block_outputs_at_the_real_ids(cli, sql, export):
    model = toys.random_model("llama")
    write_jsonl("q.jsonl", [{"query": "w2 w9"}])
    Path("length_grader.py").write_text("def is_even(response): return len(response) % 2 == 0")
    flags = ["--dataset", "q.jsonl", "--oracle", "length_grader:is_even", "--max-new-tokens", 8]
    cli("run", "--model", toys.save(model, "llama"), *flags, "--min-prob", 0, "--max-prob", 1)
    records = export(
        "reasoning_patterns", "--layer-nums", 1, 2, "--num-clusters", 2, "--pca-components", 2
    )
    places = {r["event_id"]: r for r in sql("from pivotal_tokens join traces using (trace_id)")}
    assert {record["cluster_id"] for record in records} == {0, 1}
    for record in records:
        place = places[record["event_id"]]
        ids = torch.tensor([place["token_ids"][: place["position"]]])
        expected = model.module(ids, output_hidden_states=True).hidden_states[2][0, -1]
        assert record["steering_vector"] == pytest.approx(expected.tolist(), abs=1e-3)
        same = [r["steering_vector"] for r in records if r["cluster_id"] == record["cluster_id"]]
        assert record["cluster_vector"] == pytest.approx(
            torch.tensor(same).mean(0).tolist(), abs=1e-3
        )
        assert (record["steering_layer"], bool(record["reasoning_pattern"])) == (1, True)
    other = toys.save(toys.random_model("qwen3"), "qwen3")
    arguments = ["export", "--format", "steering", "--output-path", "o.jsonl"]
    assert "--allow-model-mismatch" in cli(*arguments, "--model", other, "--select-layer", 1).error
    assert "no layer 19" in cli(*arguments).error


def test_the_audit_rules_out_what_the_bound_forbids(cli, sql, markov_folder):
    pivots = [
        markov_pivot(" carry", 0.9),
        markov_pivot(" Then", 0.9, pivot_context="<unk> We think first."),
        markov_pivot(" 8", 0.9, pivot_context="<unk> Hence"),
        markov_pivot(" carry", 0.9, pivot_context="unheard words Then"),
        markov_pivot(" drop", 0.9, pivot_token_id=2),
        markov_pivot(" We", 0.9),
        markov_pivot(" carry", 0.9, model_id="another/model"),
    ]
    cli("import", write_jsonl("e.jsonl", pivots))
    for _ in range(2):
        result = cli("audit", "--model", markov_folder, "--temperature", 1)
    assert "2 of 6 pivots are ruled out, 1 are possible, and 3 are unverifiable" in result.out
    assert "truncated" in result.out
    assert "1 of another/model" in result.err
    rows = {row["event_id"]: row for row in sql("from audits")}
    rows = [rows[pts.from_any_record(pivot).event_id] for pivot in pivots[:6]]
    assert [row["token_prob"] for row in rows[:3]] == pytest.approx([0.5, 1, 0.9])
    for row, cause in zip(rows[3:], ["encode back", "not token 2", "never draws"], strict=True):
        assert cause in row["reason"]
    assert len(sql("from audits")) == 6


def test_the_audit_of_the_real_legacy_pivots(cli, outside_data):
    cli("import", outside_data("legacy") / "pivotal_tokens.jsonl")
    assert "7 of 11 pivots are ruled out" in cli("audit").out
    assert "no imported pivot is of gpt2" in cli("audit", "--model", "gpt2").error


def test_run_takes_or_refuses_each_old_flag(cli, markov_flags):
    write_jsonl("e.jsonl", [legacy_token()])
    old = ["--generate-thought-anchors", "--skip-embeddings", "--batch-size", 5, "--min-score", 0.1]
    for _ in range(2):
        result = cli(
            "run", *markov_flags, *old, "--output-path", "e.jsonl", "--log-level", "WARNING"
        )
        assert (result.code, result.err) == (0, "")
    first, *found = read_jsonl("e.jsonl")
    assert (first["label"], {r["event_type"] for r in found}) == (" Wait", {"thought_anchor"})
    assert len(found) == len(pts.EventStorage("warehouse"))
    assert all(record["context"].startswith("<unk>") for record in found)
    assert "--enable-verification is not supported" in cli("run", "--enable-verification").error
    assert "fit-jlens" in cli("run", "--readout-method=jlens").error
    assert "needs readout_method" in cli("run", "--jlens-path=x").error
    with pytest.raises(pts.PtsError):
        cli("run", "--debug", "--dataset", "absent.jsonl")


def test_no_export_takes_the_place_of_a_warehouses_file(cli):
    cli("import", write_jsonl("a.jsonl", [legacy_token()]))
    for target in (Path("warehouse/ledger.jsonl"), next(Path("warehouse").rglob("*.parquet"))):
        result = cli("export", "--format", "causal_events", "--output", target)
        assert "is part of the warehouse" in result.error
    assert cli("export", "--format", "causal_events", "--output", "warehouse/a.jsonl").code == 0
    assert cli("verify").code == 0


def test_a_run_that_only_links_stands_for_its_source(cli, export):
    cli("import", write_jsonl("a.jsonl", [legacy_token()]))
    assert cli("link", "--run", "latest").code == 0
    assert [row["pivot_token"] for row in export("pivotal_tokens", "--run", "latest")] == [" Wait"]
