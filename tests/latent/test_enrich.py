import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch

import pts
from pts.runners.jobs import enrich as enrichment
from pts.runners.models.anatomy import Anatomy
from tests import toys
from tests.samples import write_jsonl

WORDS = [f"w{n}" for n in (5, 9, 33, 2, 17, 40, 8, 7, 21, 3, 50, 12, 44, 6)]
LINK_FIELDS = ("linked_event_ids", "precedes_event_ids", "follows_event_ids", "parent_event_id")


def pivot(length, words=WORDS, **fields):
    context, token = " ".join(words[:length]), f" {words[length % len(words)]}"
    return {"model_id": "org/toy", "query": "w5 w9", "pivot_context": context} | {
        "pivot_token": token,
        "prob_before": 0.2,
        "prob_after": 0.8,
        **fields,
    }


@pytest.fixture
def enrich(cli):
    toys.save(toys.random_model("llama"), "toy")
    write_jsonl("in.jsonl", [pivot(12), pivot(3), pivot(5, WORDS[:2] + WORDS[:1:-1]), pivot(7)])
    return lambda *flags: cli("enrich", "--model", "toy", "--keep", "strongest", *flags)


@pytest.fixture
def passes(monkeypatch):
    calls, read = [], Anatomy.block_outputs
    monkeypatch.setattr(Anatomy, "block_outputs", lambda *a, **k: calls.append(1) or read(*a, **k))
    return calls


def test_each_offset_is_read_at_its_place_with_one_pass_per_trace(enrich, passes):
    assert (
        enrich("--input-path", "in.jsonl", "--output-path", "out.jsonl", "--link-threshold", 0).code
        == 0
    )
    assert len(passes) == 2 + 1  # and the reference text
    storage, model = pts.EventStorage("out.jsonl"), toys.random_model("llama")
    for token in storage.by_granularity("token"):
        ids = model.tokenizer(token.context, return_tensors="pt")["input_ids"]
        states = model.module(ids, output_hidden_states=True).hidden_states[3][0]
        probs = model.module.lm_head(model.module.model.norm(states)).softmax(-1)
        latents = [storage.get(event_id) for event_id in token.follows_event_ids]
        assert {e.position for e in latents} == set(range(-min(8, len(states) - 2), 0))
        for latent in latents:
            assert latent.score == pytest.approx(
                probs[latent.position, latent.token_id].item(), abs=1e-4
            )
            assert latent.context.split() == token.context.split()[: latent.position + 1 or None]
            assert (
                latent.precedes_event_ids
                == [latent.metadata["source_event_id"]]
                == [token.event_id]
            )
            assert (latent.model_id, latent.prob_delta, latent.layer) == ("org/toy", None, 2)


def test_it_changes_no_stored_row_and_a_second_lens_stands_beside_the_first(enrich, cli, sql):
    cli("import", "in.jsonl")
    before = {path: path.read_bytes() for path in Path("warehouse").rglob("*.parquet")}
    enrich()
    assert "nothing to add" in enrich("--run", "latest").err
    torch.save({"J": {2: torch.randn(32, 32)}}, "lens.pt")
    for method in ("jlens", "jlens_cosine"):
        flags = ["--readout-method", method, "--jlens-path", "lens.pt", "--output-path", "o.jsonl"]
        assert "unverified" in enrich(*flags).err
    assert all(path.read_bytes() == content for path, content in before.items())
    assert sql(
        """select readout_method as m, count(distinct source_event_id) as sources,
        count(readout_cosine) > 0 as is_cosine from latent_metatokens group by all order by all"""
    ) == [
        {"m": method, "sources": 4, "is_cosine": method == "jlens_cosine"}
        for method in ("jlens", "jlens_cosine", "logit_lens")
    ]
    written = pts.EventStorage("o.jsonl")
    assert {written.get(i).readout_method for i in written[0].follows_event_ids} == {"jlens_cosine"}
    stored = pts.EventStorage("warehouse")
    assert stored.summary()["num_links"] == sum(len(e.linked_event_ids) for e in stored) > 0


def test_another_model_is_refused_unless_allowed_and_is_then_not_linked(enrich, sql):
    shutil.copytree("toy", "other")
    flags = ["--input-path", "in.jsonl", "--model", "other"]
    assert "--allow-model-mismatch" in enrich(*flags).error
    assert enrich(*flags, "--allow-model-mismatch").code == 0
    assert sql("select distinct model_id from latent_metatokens") == [{"model_id": "other"}]
    assert sql("from links") == []


def test_a_context_past_the_window_is_skipped_and_reported(enrich, sql):
    write_jsonl("long.jsonl", [pivot(600, WORDS * 50), pivot(0), pivot(3)])
    result = enrich("--input-path", "long.jsonl")
    assert "longer than the model's window" in result.err and "is empty" in result.err
    assert len(sql("from rejects")) == 2
    assert len(sql("select distinct source_event_id from latent_metatokens")) == 1


def test_an_interrupted_enrichment_equals_a_whole_one(enrich, sql, monkeypatch):
    write_jsonl(
        "in.jsonl", [pivot(6 + n, query=f"q{n}") for n in range(3)] + [pivot(0, query="q0")]
    )
    enrich("--input-path", "in.jsonl", "--warehouse", "whole")
    read, calls = enrichment._read_question, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return read(*arguments)

    monkeypatch.setattr(enrichment, "_read_question", interrupted)
    assert [enrich("--input-path", "in.jsonl").code for _ in range(2)] == [130, 0]
    assert len(calls) == 4
    for query in ("from chains order by all", "from rejects", "from link_tests"):
        assert sql(query) == sql(query, "--warehouse", "whole") != []


def test_run_all_gives_whole_chains_and_enrich_reads_the_same(cli, sql, markov_flags):
    flags = [*markov_flags, "--max-examples", 1, "--max-generations", 4]
    every = ["--keep", "strongest", "--link-threshold", 0]
    flags += every
    assert "token_expands_into_sentence" in cli("run", *flags, "--granularity", "all").out
    chains = sql("from chains where token_label in (' carry', ' drop') and lead = 2")
    assert {(c["latent_label"], c["token_label"], c["sentence_label"].strip()) for c in chains} == {
        ("Then", " carry", "Then carry properly."),
        ("Then", " drop", "Then drop badly."),
    }
    assert len(chains) == 4  # a state that was both probed and enriched is linked once
    storage = pts.EventStorage("warehouse")
    for anchor in storage.by_granularity("sentence"):
        token = storage.get(anchor.parent_event_id)
        assert token.trace_id == anchor.trace_id and token.precedes_event_ids == [anchor.event_id]
    assert cli("enrich", *every).code == 0
    own, again = sql(
        """select list((source_event_id, position, label, context) order by source_event_id,
        position, label) from latent_metatokens where position < 0 group by run_id"""
    )
    assert own == again
    contexts = sql("select context from latent_metatokens where label = 'Then'")
    assert contexts and all(row["context"].endswith(" first.") for row in contexts)


def test_controls_are_other_tokens_of_the_category_counted_once(cli, sql):
    # "check" is a verification, and only after "Then" does it decide anything.
    steps = ["<unk>", "We", "verify", "a1", "a2", "confirm", "b1", "b2", "Then"]
    chain = {word: {following: 1.0} for word, following in pairwise(steps)}
    chain |= {"Then": {"check": 0.5, "skip": 0.5}, "check": {"8": 1.0}, "skip": {"7": 1.0}}
    toys.save(toys.markov_model(chain | {w: {toys.EOS: 1.0} for w in ("8", "7", toys.EOS)}), "m")
    write_jsonl("q.jsonl", [{"question": "Go?", "answer": 8}])
    flags = ["--model", "m", "--dataset", "q.jsonl", *toys.UNTRUNCATED, "--window-before", 4]
    flags += ["--keep", "strongest"]
    result = cli("run", *flags, "--granularity", "all", "--shuffle-control")
    assert "The controls are other tokens" in result.out
    # The lens reads each next word, so a window holds the three words before its token.
    query = "select position, event_id is not null, latents, matches from stored.windows order by 1"
    windows = [tuple(row.values()) for row in sql(query)]
    assert windows == [(2, False, 0, 0), (5, False, 3, 1), (9, True, 3, 0)]
    (test,) = sql("from link_tests")
    assert (test["design"], test["pivots"], test["windows"]) == ("matched_controls", 1, 2)
    cli("link", "--link-threshold", 0.9)
    assert [t["design"] for t in sql("from link_tests")] == ["matched_controls"] * 2


def test_the_searcher_enriches_in_memory():
    model = toys.random_model("llama")
    searcher = pts.LatentPTSSearcher("toy", model=model.module, tokenizer=model.tokenizer)
    token = pts.from_any_record(pivot(6))
    latents = searcher.enrich([token], window_before=2)
    assert {e.position for e in latents} == {-1, -2}
    assert set(token.follows_event_ids) == {e.event_id for e in searcher.event_storage}
    with pytest.raises(pts.PtsError, match="mismatch"):
        searcher.enrich([pts.from_any_record(pivot(6, model_id="org/else"))])


def test_the_legacy_pivots_get_real_predecessors(cli, outside_data, smollm):
    source = outside_data("legacy/pivotal_tokens.jsonl")
    assert (
        cli("enrich", "--input-path", source, "--output-path", "e.jsonl", "--with-latent").code == 0
    )
    lines = [json.loads(line) for line in Path("e.jsonl").read_text().splitlines()]
    write_jsonl("bare.jsonl", [{k: v for k, v in e.items() if k not in LINK_FIELDS} for e in lines])
    flags = ["--input-path", "bare.jsonl", "--output-path", "linked.jsonl", "--warehouse", "other"]
    assert cli("link", *flags).code == 0
    storage = pts.EventStorage("linked.jsonl")
    assert [e.follows_event_ids for e in storage] == [e["follows_event_ids"] for e in lines]
    strong = storage.filter(granularity="token", min_prob_delta=0.3, is_positive=True)
    assert {token.label for token in strong} == {" has", "3"}
    for token in strong:
        ids = smollm.tokenizer(token.context, add_special_tokens=False, return_tensors="pt")
        with torch.no_grad():
            states = smollm.module(**ids, output_hidden_states=True).hidden_states
        assert token.follows_event_ids
        for latent in map(storage.get, token.follows_event_ids):
            state = smollm.module.model.norm(states[latent.layer + 1][0, latent.position])
            plain = smollm.module.lm_head(state).softmax(-1)[latent.token_id].item()
            assert latent.score == pytest.approx(plain, abs=1e-3)
