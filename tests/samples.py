"""Events for tests to store."""

import json
from pathlib import Path

from hypothesis import strategies as st

import pts
from pts.schema.records import Manifest
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer

COMMON = {"model_id": "m", "query": "q", "timestamp": "2026-01-02T03:04:05"}


def token(name, before=0.25, after=0.75, **fields):
    fields = COMMON | {"label": name} | fields
    return pts.PivotalTokenEvent(event_id=name, prob_before=before, prob_after=after, **fields)


def anchor(name, before=0.25, after=0.75, **fields):
    fields = COMMON | {"label": name} | fields
    return pts.ThoughtAnchorEvent(event_id=name, prob_before=before, prob_after=after, **fields)


def latent(name, score=0.5, method="logit_lens", **fields):
    fields = COMMON | {"label": name, "layer": 3} | fields
    return pts.LatentMetatokenEvent(event_id=name, score=score, readout_method=method, **fields)


def loop_event(kind, name, **fields):
    answer = {"prediction": "T", "final_target": "F", "final_correct": False, "label": "T"}
    return kind(event_id=name, example_id="e", **COMMON | answer | {"loop_index": 1} | fields)


def one_of_each():
    return [
        token("t"),
        anchor("a"),
        latent("l"),
        loop_event(pts.ReadoutEvent, "r", seed=2**64 - 1, task_depth=2),
        loop_event(pts.TransitionEvent, "x", next_prediction="F", next_final_correct=True),
    ]


def store(path, run_id, records):
    with RunWriter(Writer(Warehouse(path)), Manifest(run_id=run_id, kind="test")) as run:
        run.add(*records, unit=0)


# Low surrogates only: a high one before a low one is a pair, which JSON reads as one character.
texts = st.text(
    st.characters() | st.sampled_from(" \n\u2028\"\\'\0\udc80\udfff"), max_size=8
).filter(lambda text: not any("\ud800" <= c <= "\udbff" for c in text))
probabilities = st.floats(0, 1)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
_shared_fields = {
    "model_id": st.none() | texts,
    "query": st.sampled_from(["q", "r", "\udc80"]),
    "context": texts,
    "label": texts,
    "task_type": texts,
    "dataset_item_id": st.none() | texts,
    "schema_version": st.sampled_from(["1.0", "2.0"]),
    "position": st.none() | st.integers(-9, 999),
    "token_id": st.none() | st.integers(0, 2**31 - 1),
    "category": st.sampled_from([None, "planning", "verification"]),
    "confidence": st.none() | st.floats(-5, 5),
    "tags": st.lists(texts, max_size=2),
    "linked_event_ids": st.lists(texts, max_size=2),
    "follows_event_ids": st.lists(texts, max_size=2),
    "parent_event_id": st.none() | texts,
    "metadata": st.dictionaries(texts, json_values, max_size=3),
    "timestamp": st.sampled_from(
        [None, "2026-12-25T16:57:23", "2026-12-25T16:57:23.12Z", "2026-01-01T00:00:00+05:30"]
    ),
}
_emitted_fields = _shared_fields | {
    "prob_before": st.none() | probabilities,
    "prob_after": st.none() | probabilities,
    "prob_delta": st.none() | st.floats(-1, 1),
    "is_positive": st.none() | st.booleans(),
    "score": st.none() | probabilities,
    "n_before": st.none() | st.integers(0, 99),
}
_any_event = st.one_of(
    st.builds(pts.PivotalTokenEvent, event_id=st.just("?"), **_emitted_fields),
    st.builds(pts.ThoughtAnchorEvent, event_id=st.just("?"), **_emitted_fields),
    st.builds(
        pts.LatentMetatokenEvent,
        event_id=st.just("?"),
        score=probabilities,
        layer=st.none() | st.integers(0, 9),
        readout_method=st.sampled_from(["logit_lens", "jlens", "jlens_cosine"]),
        **_shared_fields,
    ),
)
event_lists = st.lists(_any_event, min_size=1, max_size=8).map(
    lambda events: [e.model_copy(update={"event_id": f"e{n}"}) for n, e in enumerate(events)]
)


def legacy_token(label=" Wait", **fields):
    return {
        "model_id": "Qwen/Qwen3-0.6B",
        "query": "What is 17 * 24?",
        "pivot_context": "Let me compute 17 * 24.",
        "pivot_token": label,
        "pivot_token_id": 13824,
        "prob_before": 0.25,
        "prob_after": 0.75,
        "prob_delta": 0.5,
        "is_positive": True,
        "task_type": "math",
        "dataset_id": "d",
        "dataset_item_id": "0",
        "timestamp": "2026-12-25T16:57:23",
    } | fields


def legacy_anchor(**fields):
    return {
        "model_id": "Qwen/Qwen3-0.6B",
        "query": "What is 17 * 24?",
        "sentence": "Wait, I should verify the arithmetic before finalizing.",
        "sentence_id": 5,
        "prefix_context": "Let me compute 17 * 24.",
        "prob_with_sentence": 0.25,
        "prob_without_sentence": 1.0,
        "prob_delta": -0.75,
        "importance_score": 0.75,
        "is_positive": False,
        "sentence_category": "self_checking",
        "verification_score": 0.5,
        "causal_dependencies": [3, 4],
        "failure_mode": None,
        "task_type": "math",
        "dataset_id": "d",
        "dataset_item_id": "0",
        "timestamp": "2026-12-25T16:57:23",
    } | fields


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_jsonl(path, records):
    Path(path).write_text(jsonl(records))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
