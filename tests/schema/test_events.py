import dataclasses
import json
import math
import typing

import pytest
from pydantic import ValidationError

import pts
from pts.schema import records
from pts.schema.events import EVENT_KINDS
from pts.schema.ids import event_id
from pts.schema.tables import TABLES
from tests.samples import COMMON, latent, one_of_each, token


@pytest.mark.parametrize("field", ["prob_delta", "prob_before", "prob_after", "is_positive"])
def test_a_latent_event_cannot_have_an_effect(field):
    with pytest.raises(ValidationError, match="nothing measured"):
        latent("l", **{field: 1})
    with pytest.raises(ValidationError, match="nothing measured"):
        pts.CausalReasoningEvent(**latent("l").to_dict() | {field: 1})
    with pytest.raises(ValidationError, match="nothing measured"):
        setattr(latent("l"), field, 1)


@pytest.mark.parametrize("bad", [1.5, -0.1, math.nan, math.inf])
def test_a_probability_is_between_zero_and_one(bad):
    with pytest.raises(ValidationError):
        token("t", before=bad)
    with pytest.raises(ValidationError):
        latent("l", score=bad)


def test_a_readout_is_a_probability_or_a_cosine():
    cosine, probability = latent("c", -0.4, "jlens_cosine"), latent("p", 0.4)
    assert (cosine.readout_score, cosine.readout_cosine) == (None, -0.4)
    assert (probability.readout_score, probability.readout_cosine) == (0.4, None)


def test_an_effect_follows_from_its_probabilities():
    event = token("t", 0.75, 0.25)
    assert (event.prob_delta, event.score, event.is_positive) == (-0.5, 0.5, False)
    unmeasured = pts.PivotalTokenEvent(event_id="u", label="u", **COMMON)
    assert (unmeasured.prob_delta, unmeasured.is_positive) == (None, None)


def test_a_position_names_its_frame():
    events = [*one_of_each(), latent("o", position=-2)]
    frames = ["token", "sentence", "token", "loop", "loop", "offset"]
    assert [event.position_frame for event in events] == frames


@pytest.mark.parametrize("event", one_of_each(), ids=lambda event: event.event_type)
def test_each_kind_survives_json(event):
    assert pts.CausalReasoningEvent.from_dict(json.loads(json.dumps(event.to_dict()))) == event


def test_unknown_fields_go_to_metadata_where_existing_keys_win():
    data = token("t", metadata={"kept": 1}).to_dict() | {"kept": 2, "future": [3]}
    assert pts.CausalReasoningEvent.from_dict(data).metadata == {"kept": 1, "future": [3]}


def test_to_dict_is_a_deep_copy():
    event = token("t", metadata={"list": [1]})
    event.to_dict()["metadata"]["list"].append(2)
    assert event.metadata == {"list": [1]}


def test_link_to_adds_no_repeats():
    event = token("t")
    event.link_to("x", follows=True)
    event.link_to("x", follows=True)
    assert (event.linked_event_ids, event.follows_event_ids) == (["x"], ["x"])
    assert event.precedes_event_ids == []


def test_new_ids_have_128_bits_and_keep_their_parts_apart():
    assert len(event_id("pivotal_token", "run", 1).removeprefix("token_evt_")) == 32
    assert event_id("pivotal_token", "ab", "c") != event_id("pivotal_token", "a", "bc")


def test_every_field_has_a_declared_column_but_score():
    for name, kind in EVENT_KINDS.items():
        unstored = set(kind.model_fields) - set(TABLES[name].columns)
        effects = {"prob_before", "prob_after", "prob_delta", "is_positive"}
        is_emitted = name in ("pivotal_token", "thought_anchor", "decisive_span")
        assert unstored == ({"score"} if is_emitted else {"score", *effects})
    for record in typing.get_args(records.Record):
        fields = {field.name for field in dataclasses.fields(record)}
        assert fields == set(TABLES[record.table].columns) - {"sequence", "verbatim"}
