import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pts
from pts import EventStorage
from tests.samples import anchor, event_lists, latent, one_of_each, store, token


@pytest.fixture(params=["memory", "warehouse"])
def holding(request):
    def build(events):
        Path("w").mkdir()
        storage = EventStorage("w" if request.param == "warehouse" else None)
        storage.add_events(events)
        return storage

    return build


def ids(events):
    return [event.event_id for event in events]


def test_each_threshold_judges_its_own_scale(holding):
    storage = holding([token("pivot", 0.3, 0.75), latent("the", 0.92), latent("faint", 0.02)])
    assert ids(storage.filter(min_prob_delta=0.5)) == ["the", "faint"]
    assert ids(storage.filter(min_readout_score=0.5)) == ["pivot", "the"]
    assert ids(storage.most_important()) == ["pivot"]
    assert ids(storage.most_surfaced(1)) == ["the"]


def test_float_rounding_does_not_decide_a_tie(holding):
    storage = holding([token("a", 0.4, 0.6), token("b", 0.2, 0.4), token("c", 0.2, 0.39)])
    assert ids(storage.filter(min_prob_delta=0.2)) == ["a", "b"]


def test_min_score_names_the_two_right_filters(holding):
    with pytest.raises(pts.PtsError, match=r"min_prob_delta.*min_readout_score"):
        holding([]).filter(min_score=0.5)


def test_mixed_readouts_raise_only_when_the_selection_mixes_them(holding):
    storage = holding([token("t"), latent("p", 0.4), latent("c", 0.9, "jlens_cosine", layer=7)])
    for ask in (storage.most_surfaced, lambda: storage.filter(min_readout_score=0.1)):
        with pytest.raises(ValueError, match="mix cosine and probability"):
            ask()
    assert ids(storage.filter(readout_method="logit_lens", min_readout_score=0.1)) == ["p"]
    assert ids(storage.filter(layer_range=(7, 7)).most_surfaced()) == ["c"]
    assert storage.summary()["average_readout_score"] is None


def test_the_summary_has_the_figures_worked_out_by_hand(holding):
    linked = token("t", 0.25, 0.75, linked_event_ids=["l"], category="planning")
    storage = holding([linked, anchor("a", 1.0, 0.0, query="other"), latent("l", 0.25)])
    assert storage.summary() == {
        "total_events": 3,
        "latent_events": 1,
        "token_events": 1,
        "sentence_events": 1,
        "event_type_distribution": {"pivotal_token": 1, "thought_anchor": 1, "latent_metatoken": 1},
        "category_distribution": {"planning": 1, "unknown": 2},
        "positive_events": 1,
        "negative_events": 1,
        "num_queries": 2,
        "num_links": 1,
        "average_abs_prob_delta": 0.75,
        "max_abs_prob_delta": 1.0,
        "average_readout_score": 0.25,
        "max_readout_score": 0.25,
        "readout_score_by_scale": {"probability": {"count": 1, "average": 0.25, "max": 0.25}},
        "average_score": 0.75,
        "max_score": 1.0,
    }
    assert storage.filter(category="none").summary() == {"total_events": 0}


def test_it_reads_like_a_list_in_insertion_order(holding):
    storage = holding([*one_of_each(), token("z", query="other")])
    assert ids(storage) == ids(storage.events) == ["t", "a", "l", "r", "x", "z"]
    assert (len(storage), storage[1].event_id, storage[-1].event_id) == (6, "a", "z")
    assert (ids(storage[1:5:2]), ids(storage[::-2]), storage[9:]) == (
        ["a", "r"],
        ["z", "r", "a"],
        [],
    )
    assert (storage.queries(), ids(storage.by_query("other"))) == (["q", "other"], ["z"])
    assert ids(storage.by_granularity("loop")) == ["r", "x"]
    assert ids(storage.filter({"label": "z"})) == ["z"]
    assert (storage.get("r").seed, storage.get("absent")) == (2**64 - 1, None)


def test_the_first_writer_of_an_id_wins(holding):
    storage = holding([token("t")])
    assert storage.add_event(token("t", after=0.5)).prob_after == 0.75
    assert storage.add_event({"not": "an event"}) is None
    assert len(storage) == 1


def test_a_misspelt_filter_is_an_error(holding):
    storage = holding([token("t")])
    with pytest.raises(pts.PtsError, match="not one of"):
        storage.filter(granularity="tokens")
    with pytest.raises(pts.PtsError, match="no field 'lable'"):
        storage.filter({"lable": "t"})


def test_a_mistyped_warehouse_is_an_error():
    with pytest.raises(pts.PtsError, match="no warehouse at"):
        EventStorage("warehuose")


def test_a_warehouse_is_filtered_by_run_and_unchanged_by_its_reader():
    store("w", "aa11", [token("first")])
    store("w", "aa22", [token("second")])
    storage = EventStorage("w")
    assert ids(storage.filter(run_id="aa1")) == ["first"]
    assert ids(storage.filter(run_id="latest")) == ["second"]
    with pytest.raises(pts.PtsError, match="2 runs match"):
        storage.filter(run_id="aa")
    storage.get("first").label = "changed"
    assert storage.get("first").label == "first"
    storage.filter(run_id="aa2").save("out/events.jsonl")
    assert ids(EventStorage("out/events.jsonl")) == ["second"]


def test_a_warehouse_builds_only_the_events_that_are_read(monkeypatch):
    store("w", "r", [token(f"t{n}") for n in range(12_000)])
    built, from_dict = [], pts.CausalReasoningEvent.from_dict
    monkeypatch.setattr(
        pts.CausalReasoningEvent, "from_dict", lambda data: built.append(1) or from_dict(data)
    )
    storage = EventStorage("w").filter(min_prob_delta=0.1)
    assert (len(storage), storage.summary()["token_events"]) == (12_000, 12_000)
    assert (next(iter(storage)).event_id, storage.get("t11999").label) == ("t0", "t11999")
    assert len(built) == 2
    assert ids(storage) == [f"t{n}" for n in range(12_000)]


@settings(max_examples=25)
@given(
    event_lists,
    st.fixed_dictionaries(
        {},
        optional={
            "granularity": st.sampled_from(["token", "latent"]),
            "category": st.just("planning"),
            "is_positive": st.booleans(),
            "min_prob_delta": st.floats(0, 1),
            "min_readout_score": st.floats(0, 1),
            "layer_range": st.just((2, 6)),
        },
    ),
)
@pytest.mark.slow
def test_sql_and_python_select_the_same_events(events, conditions):
    def answers(storage):
        storage.add_events(events)
        try:
            chosen = storage.filter(**conditions)
        except pts.PtsError as error:
            return str(error)
        counts = {key: value for key, value in chosen.summary().items() if "average" not in key}
        counts.pop("readout_score_by_scale", None)
        return ids(chosen), len(chosen), chosen.queries(), ids(chosen.most_important(3)), counts

    with tempfile.TemporaryDirectory() as folder:
        assert answers(EventStorage(folder)) == answers(EventStorage())


def test_in_memory_a_name_must_be_of_one_run():
    storage = pts.EventStorage()
    storage.add_events([token("a", run_id="ab1"), token("b", run_id="ab2")])
    assert [event.event_id for event in storage.filter(run_id="ab2")] == ["b"]
    for name in ("ab", "latest"):
        with pytest.raises(pts.PtsError, match="does not name one run"):
            storage.filter(run_id=name)
