import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.runners.links import pairs
from pts.runners.links.permutation import Readings, matched_controls, permutation_test
from pts.schema.records import Window

QUERY, CONTEXT = "What is 17 * 24?", "Let me compute 17 * 24."
LABELS = {"verification": " check", "self_correction": " wait", "planning": " plan"}


def token(label=" Wait", context=CONTEXT, query=QUERY, model="m", **fields):
    return pts.make_token_event(query, context, label, 7, 0.3, 0.7, model, **fields)


def latent(label, position, *, source=None, context=CONTEXT, query=QUERY, model="m", **fields):
    fields |= {"position": position, "source_event_id": source and source.event_id}
    return pts.make_latent_event(query, context, label, 9, 0.5, 18, model, **fields)


def sentence(label, context=CONTEXT, **fields):
    return pts.make_sentence_event(QUERY, context, label, 5, 0.3, 0.7, "m", **fields)


def are_linked(*events):
    return bool(pts.EventLinker(threshold=0).link(events, attach=False))


def test_a_score_is_the_weighted_sum_of_its_terms():
    pivot = token(category="self_correction")
    before = latent(" wait", -3, source=pivot, category="self_correction")
    (link,) = pts.link_events([pivot, before])
    assert link.score == round(0.30 + 0.25 + 0.20 + 0.15 * (1 - 3 / 9) + 0.10, 4)
    assert (pivot.follows_event_ids, before.precedes_event_ids) == (
        [before.event_id],
        [pivot.event_id],
    )
    probe = latent(" other", 70, context="Let me")
    assert pts.EventLinker().score_pair(probe, token(position=73)) == 0.30 + 0.125 + 0.1
    assert (
        pts.EventLinker(embed_fn=lambda text: [3, 4]).score_pair(probe, token(position=73)) == 0.625
    )


def test_a_link_needs_one_model_one_trace_and_the_right_order_in_one_frame():
    pivot, at = token(position=73, trace_id="a"), {"trace_id": "a"}
    assert are_linked(pivot, latent(" x", 72, **at)) and are_linked(pivot, latent(" x", 65, **at))
    assert are_linked(pivot, latent(" x", 72, context="Let me"))
    for other in (
        *(latent(" x", position, **at) for position in (64, 73, 74)),
        latent(" x", 72, trace_id="b"),
        latent(" x", 72, context="Another answer"),
        latent(" x", 72, model="n", **at),
        latent(" x", 72, query="Else?", **at),
        latent(" x", -1, source=token(" else"), **at),
        latent(" x", -9, source=pivot, **at),
        latent(" x", -1, source=pivot, model="n", **at),
    ):
        assert not are_linked(pivot, other), other
    assert not are_linked(latent(" x", 4), sentence("Wait."))  # 5 is a sentence index
    assert are_linked(pivot, sentence("Wait.", token_start=73, token_end=75, **at))
    assert not are_linked(pivot, sentence("Wait.", token_start=74, token_end=76, **at))
    assert not are_linked(pivot, sentence("Wait.", token_start=73, token_end=75, trace_id="b"))


def test_without_a_trace_the_text_must_put_the_token_in_the_sentence():
    anchor = sentence("Wait, I should verify it", context="Let me compute 17 * 24")
    assert are_linked(token(context=f"Q: {QUERY}\n{CONTEXT}"), anchor)
    assert are_linked(token(" verify", f"{CONTEXT} Wait, I should"), anchor)
    assert not are_linked(token(" verify", f"{CONTEXT} Now I should"), anchor)
    assert not are_linked(token(" Wait", f"{CONTEXT} It is 408."), anchor)


@given(st.integers(0, 10**6))
def test_probes_link_as_a_comparison_of_all_pairs_would(seed):
    rng = random.Random(seed)

    def place():
        return {
            "trace_id": rng.choice("ab"),
            "model": rng.choice("mmn"),
            "query": rng.choice("qqr"),
        }

    tokens = [token(f"t{n}", position=rng.randrange(12), **place()) for n in range(8)]
    probes = [latent(f"p{n}", rng.randrange(12), **place()) for n in range(20)]
    links = pts.EventLinker(threshold=0, window=3).link(tokens + probes)
    assert sorted((k.source_event_id, k.target_event_id) for k in links) == sorted(
        (p.event_id, t.event_id)
        for p in probes
        for t in tokens
        if (p.trace_id, p.model_id, p.query) == (t.trace_id, t.model_id, t.query)
        and 1 <= t.position - p.position <= 3
    )


def traces_with_windows(rng, planted, traces=12, offsets=(-4, -3, -2)):
    """Each window leans to one category, so its latent events are far from independent."""
    events = []
    for trace in range(traces):
        for index in range(4):
            category, query = rng.choice(list(LABELS)), f"q{trace}"
            pivot = token(LABELS[category], f"c{index}", query, category=category)
            lean = category if rng.random() < planted else rng.choice(list(LABELS))
            events.append(pivot)
            for offset in offsets:
                read = lean if rng.random() < 0.8 else rng.choice(list(LABELS))
                events.append(
                    latent(LABELS[read], offset, source=pivot, query=query, category=read)
                )
    return events


def test_the_command_links_a_file_and_finds_planted_structure(cli, sql):
    events = traces_with_windows(random.Random(0), planted=0.8)
    storage = pts.EventStorage()
    storage.add_events([*events, token(), sentence("Wait, I should verify.")])
    storage.save("in.jsonl")
    flags = ["--input-path", "in.jsonl", "--output-path", "out.jsonl", "--shuffle-control"]
    result = cli("link", *flags, "--edges-output-path", "edges.jsonl")
    assert "weaker test" in result.out and "p = 0.0005" in result.out
    (test,) = sql("from link_tests")
    assert 1.5 < test["lift_low"] < test["lift"] < test["lift_high"]
    edges = [json.loads(line) for line in Path("edges.jsonl").read_text().splitlines()]
    assert edges == [link.to_dict() for link in pts.link_events(storage)]
    assert [e.to_dict() for e in pts.EventStorage("out.jsonl")] == [e.to_dict() for e in storage]
    assert storage[-1].parent_event_id == storage[-2].event_id
    assert len(sql("from chains")) == len(edges) == 42
    assert "nothing to add" in cli("link", *flags).err
    assert cli("link", *flags, "--link-threshold", 1, "--edges-output-path", "e.parquet").code == 0
    assert pts.EventStorage("out.jsonl").summary()["num_links"] == 0
    assert len({row["p_value"] for row in sql("from link_tests")}) == 1  # whatever the threshold


def test_a_link_needs_evidence_and_a_finding_has_at_most_five():
    pivot = token()

    def read(n, **fields):
        event = latent(f" w{n}", -2, source=pivot)
        return event.model_copy(update=fields)

    assert pts.link_events([pivot, read(0), read(1, readout_surprise=3.0)]) == []
    assert pts.link_events([pivot, read(0, readout_surprise=9.0, is_shared=True)]) == []
    latents = [read(n, readout_surprise=5.0 + n) for n in range(9)]
    links = pts.link_events([pivot, *latents, sentence("Wait, I should verify.")])
    assert [k.source_event_id for k in links] == [e.event_id for e in (*latents[5:], pivot)]


def test_what_a_finding_is_linked_from_survives_an_export_and_an_import(cli, sql, markov_flags):
    flags = ["--granularity", "all", "--skip-embeddings", "--max-examples", 1]
    flags += ["--max-generations", 1]
    cli("run", *markov_flags, *flags)
    cli("export", "--format", "causal_events", "--output-path", "e.jsonl")
    cli("import", "e.jsonl", "--warehouse", "other")
    query = (
        "select latent_event_id, lead, token_event_id, sentence_event_id from chains order by all"
    )
    assert sql(query) == sql(query, "--warehouse", "other")
    shown = [cli("show", "--top", 20, *own).out for own in ([], ["--warehouse", "other"])]
    here, there = ({line for line in out.splitlines() if "linked from" in line} for out in shown)
    assert here and here == there
    prompts = {row["trace_id"]: row["token_offsets"][0] for row in sql("from traces")}
    assert all(r["context_end"] > prompts[r["trace_id"]] for r in sql("from latent_metatokens"))


def test_without_traces_a_token_is_compared_with_few_sentences(monkeypatch):
    compared, is_within = [], pairs._is_within
    monkeypatch.setattr(pairs, "_is_within", lambda *two: compared.append(1) or is_within(*two))
    contexts = [f"{CONTEXT} Try number {n} of many." for n in range(300)]
    events = [
        event for text in contexts for event in (token(context=text), sentence("Wait.", text))
    ]
    assert len(pts.EventLinker(threshold=0).link(events)) == 300 and len(compared) < 600


def test_the_next_token_alone_is_no_structure():
    events = traces_with_windows(random.Random(0), planted=1, offsets=(-1,))
    (test,) = pts.EventLinker().shuffle_control(events)
    assert (test["pivots"], test["p_value"], test["lift"]) == (0, None, None)


@pytest.mark.slow
def test_among_pivots_random_labels_are_rejected_at_the_level():
    worlds = (traces_with_windows(random.Random(seed), planted=0, traces=6) for seed in range(400))
    p_values = np.array([pts.EventLinker().shuffle_control(w)[0]["p_value"] for w in worlds])
    assert 0.02 <= (p_values <= 0.05).mean() <= 0.075


def controlled(seed, lift):
    rng, windows = np.random.default_rng(seed), []
    for question in range(30):
        level = rng.uniform(0.05, 0.3)  # traces differ, which must not count
        for position in range(rng.integers(3, 8)):
            is_pivot = position < 1 + (level > 0.2)
            rate = level * rng.uniform(0.4, 1.6) * (lift if is_pivot else 1)
            place = {"question_index": question, "passage_index": 0, "position": position}
            counts = {"latents": 40, "matches": rng.binomial(40, rate)}
            pivot_id = "e" if is_pivot else None
            windows.append(Window(run_id="", category="c", event_id=pivot_id, **place, **counts))
    readings = Readings(None, None, None)
    return permutation_test(matched_controls(windows), readings, "matched_controls", run_id="")


@pytest.mark.parametrize(("lift", "rejected"), [(1, (0.025, 0.075)), (1.8, (0.95, 1))])
def test_with_controls_the_level_the_power_and_the_interval_hold(lift, rejected):
    tests = [controlled(seed, lift) for seed in range(400 if lift == 1 else 100)]
    assert rejected[0] <= np.mean([test.p_value <= 0.05 for test in tests]) <= rejected[1]
    assert np.mean([test.lift_low <= lift <= test.lift_high for test in tests]) >= 0.89
    assert np.mean([test.lift for test in tests]) == pytest.approx(lift, abs=0.06)
