import importlib

import numpy
import pytest
import torch

import pts
from tests.samples import legacy_anchor, legacy_token, read_jsonl, write_jsonl

QUERY = "<unk>"
TRACE = " We think first. Then drop badly. Thus 7"


@pytest.fixture
def options(markov_folder):
    sampler = {"temperature": 1, "top_p": 1, "max_new_tokens": 16, "num_samples": 300}
    return {"model_name": str(markov_folder), "oracle": pts.MathOracle({QUERY: "8"}), **sampler}


def test_old_import_paths_work():
    for module, name in [("storage", "TokenStorage"), ("searchers.token", "TokenPTSSearcher")]:
        assert getattr(importlib.import_module(f"pts.{module}"), name) is getattr(pts, name)
    with pytest.raises(ImportError):
        from pts.core import Absent  # noqa: F401


def test_factories_build_the_documented_events():
    event = pts.make_token_event("q", "c", "t", 3, 0.75, 0.25, "m", metadata={"k": 1}, confidence=1)
    assert (event.tags, event.score, event.confidence) == (["token_pts", "negative"], 0.5, 1)
    assert event.metadata == {"pivot_context": "c", "pivot_token": "t", "k": 1}
    sentence = pts.make_sentence_event("q", "c", "s", 2, 0.25, 0.75, "m", "math")
    assert (sentence.position, sentence.task_type, sentence.tags[-1]) == (2, "math", "positive")
    latent = pts.make_latent_event(
        "q", "c", "x", 3, numpy.float32(0.5), 4, "m", source_event_id="s"
    )
    assert (latent.score, latent.prob_delta, latent.metadata["source_event_id"]) == (0.5, None, "s")
    assert pts.PivotalToken(**legacy_token()) == pts.from_any_record(legacy_token())


def test_the_old_storages():
    tokens = pts.TokenStorage("t.jsonl")
    tokens.add_tokens([legacy_token(), legacy_token()])
    tokens.add_token(legacy_token("x", vector=torch.tensor([1.0, float("nan")])))
    tokens.save()
    assert [token["label"] for token in pts.TokenStorage("t.jsonl").tokens] == [" Wait", "x"]
    assert read_jsonl("t.jsonl")[1]["metadata"]["vector"] == [1.0, None]
    tokens.add_token(legacy_token("y", odd=object()))
    with pytest.raises(TypeError):
        tokens.save()
    assert len(read_jsonl("t.jsonl")) == 2

    anchors = pts.ThoughtAnchorStorage()
    anchors.add_thought_anchor(pts.ThoughtAnchor(**legacy_anchor()))
    assert (
        anchors.get_anchors_by_category("self_checking")
        == anchors.get_most_important_anchors()
        != []
    )
    assert anchors.get_anchor_summary() == {
        "total_anchors": 1,
        "positive_anchors": 0,
        "negative_anchors": 1,
        "category_distribution": {"verification": 1},
        "average_importance": 0.75,
        "max_importance": 0.75,
    }


@pytest.mark.parametrize(
    ("oracle", "right", "wrong"),
    [
        (pts.MathOracle({"q": 8}), "The answer is 8.0", "The answer is 18"),
        (pts.MathOracle({"q": "8"}, exact_match=True), "It is 8", "It is 8.0"),
        (pts.MathOracle({"q": "8"}, tolerance=0.1), "8.05", "8.2"),
        (pts.QAOracle({"q": "Paris"}), "It is Paris.", "It is Lyon."),
        (pts.QAOracle({"q": "red fox"}, similarity_threshold=0.5), "fox", "dog"),
        (pts.QAOracle({"q": "Paris"}, fuzzy_match=False), "paris", "It is Paris."),
        (pts.OptiBenchOracle({"q": {"answer": "#### 8", "category": "gsm8k"}}), "So 8", "So 9"),
        (
            pts.CodeOracle({"q": [{"function_call": "f(2)", "expected_output": 4}]}),
            "Here:\n```python\ndef f(x): return 2 * x\n```",
            "```python\nimport sys; sys.exit(0)\n```",
        ),
        (
            pts.CodeOracle({"q": [{"setup": "n = 2", "assertion": "f(n) == 4"}]}, timeout=3),
            "def f(x): return x * x",
            "def f(x): return x",
        ),
    ],
)
def test_oracles(oracle, right, wrong):
    assert oracle.check_success("q", right) is True
    assert oracle.check_success("q", wrong) is False
    assert oracle.check_success("unknown", right) is False


def test_load_dataset_feeds_an_oracle():
    write_jsonl("q.jsonl", [{"problem": f"{n} + 1?", "solution": n + 1} for n in range(9)])
    examples = pts.load_dataset("q.jsonl", filter_fn=lambda row: row["solution"] > 7)
    assert examples[0] == {
        "query": "7 + 1?",
        "answer": "8",
        "dataset_id": "q.jsonl",
        "item_id": "0",
        "metadata": {"problem": "7 + 1?", "solution": 8},
    }
    assert pts.create_oracle_from_dataset(examples).check_success("8 + 1?", "It is 9.")


def test_an_empty_storage_receives_the_events_once_each(options):
    storage = pts.EventStorage()
    searcher = pts.PivotalTokenSearcher(**options, event_storage=storage)
    events = list(searcher.search_pivotal_tokens(QUERY, item_id=3))
    list(searcher.search(QUERY, item_id=3))
    assert storage.events == events
    planted = {(e.context.split()[-1], e.label, e.is_positive) for e in events if e.position == 5}
    assert planted == {("Then", " carry", True), ("Then", " drop", False)}

    assert pts.TokenExporter(storage, searcher).export_dpo_dataset("d.jsonl", max_pairs=2) == 2
    assert all(p["metadata"]["prob_chosen"] > 0.8 for p in read_jsonl("d.jsonl"))
    assert pts.EventExporter(storage).export_steering_vectors("s.jsonl", select_layer=0) > 0
    with pytest.raises(pts.PtsError, match="no option colour"):
        pts.EventExporter(storage).export_dpo("d.jsonl", colour=1)


def test_a_prefix_may_or_may_not_hold_the_prompt(options):
    searcher = pts.TokenPTSSearcher(**options)
    estimate = searcher.estimate_success_probability
    assert estimate(QUERY) == pytest.approx(0.5, abs=0.08)
    assert estimate(QUERY, " We think first. Then carry") == pytest.approx(0.9, abs=0.06)
    assert estimate(QUERY, f"{QUERY} We think first. Then carry") == estimate(
        QUERY, " We think first. Then carry"
    )
    with pytest.raises(pts.PtsError, match="max_new_tokens"):
        estimate(QUERY, " We" * 20)


def test_a_context_under_another_system_prompt_keeps_it(smollm, monkeypatch):
    from pts.runners.backends.local.sampler import LocalSampler

    seen, sample = [], LocalSampler.sample
    monkeypatch.setattr(
        LocalSampler, "sample", lambda *a, **k: seen.append(a[1:]) or sample(*a, **k)
    )
    prompt = "<|im_start|>system\nBe brief.<|im_end|>\n"
    prompt += "<|im_start|>user\n2+2?<|im_end|>\n<|im_start|>assistant\n"
    loaded = {"model": smollm.module, "tokenizer": smollm.tokenizer, "max_new_tokens": 8}
    searcher = pts.TokenPTSSearcher(oracle=pts.DummyOracle(), **loaded)
    searcher.estimate_success_probability("2+2?", prompt + "2+2? It", num_samples=1)
    (((request,),),) = seen
    assert smollm.tokenizer.decode(request.prompt) == prompt
    assert smollm.tokenizer.decode(request.prefix.generated_ids) == "2+2? It"


def test_a_given_trace_is_searched_and_probed(options):
    (anchor,) = pts.ThoughtAnchorSearcher(**options).search_thought_anchors(QUERY, TRACE)
    assert (anchor.label, anchor.position) == (" Then drop badly.", 1)
    assert anchor.prob_delta == pytest.approx(-0.4, abs=0.1)
    latents = pts.LatentPTSSearcher(**options | {"oracle": None}).probe(QUERY, TRACE, stride=3)
    # "drop" is read there too, and is only the next token.
    assert {(e.position, e.label) for e in latents if e.context.endswith("Then")} == {(4, "carry")}


def test_no_oracle_is_ever_substituted(options):
    with pytest.raises(pts.PtsError, match="without an oracle"):
        list(pts.TokenPTSSearcher(**options | {"oracle": None}).search(QUERY))
    with pytest.raises(pts.PtsError, match="no answer for"):
        pts.TokenPTSSearcher(**options).estimate_success_probability("another")


def test_an_old_submodule_is_reached_through_its_parents():
    import pts.searchers.token

    assert pts.searchers.token.TokenPTSSearcher is pts.TokenPTSSearcher
