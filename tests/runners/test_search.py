from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.runners.backend import Prefix
from pts.runners.models.text import decode_with_offsets
from pts.runners.search.bisection import find_pivots
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.sentences import sentence_spans
from tests.simulation import PROMPT, ScriptedSampler, finished, rollouts_of, trace_of


def pivots(trace, sampler):
    (found,) = finished(find_pivots([trace], rollouts_of(), num_samples=10, threshold=0.2), sampler)
    return [(effect.start, effect.delta) for effect in found]


@given(st.lists(st.sampled_from([0.1, 0.8, 0.9, 1.0]), min_size=1, max_size=60), st.data())
def test_bisection_finds_a_planted_step(probs, data):
    place = data.draw(st.integers(0, len(probs) - 1))
    probs[place] = 0.5
    sampler = ScriptedSampler(lambda length: length > place)
    assert pivots(trace_of(range(len(probs)), probs), sampler) == [(place, 1.0)]


def test_the_backend_sees_the_prompt_once_and_then_the_ids():
    sampler = ScriptedSampler(lambda length: length >= 2)
    assert pivots(trace_of([7, 8, 9]), sampler) == [(1, 1.0)]
    assert set(sampler.seen) == {(5, 6), (5, 6, 7), (5, 6, 7, 8), (5, 6, 7, 8, 9)}


def test_tokens_that_the_bound_rules_out_cost_nothing_and_are_never_reported():
    sampler = ScriptedSampler(lambda length: length > 3)
    assert pivots(trace_of(range(8), [0.81] * 8), sampler) == []
    assert sampler.seen == []


def test_certain_tokens_share_their_rollouts():
    sampler = ScriptedSampler(lambda length: length > 3)
    assert pivots(trace_of(range(8), [1, 1, 1, 0.5, 1, 1, 1, 1]), sampler) == [(3, 1.0)]
    assert len(sampler.seen) == 2 * 10


def test_seeded_rollouts_repeat_vary_and_extend():
    def outcomes(count, batch_size):
        steps = rollouts_of().draw([Prefix()], count)
        (rollouts,) = finished(steps, ScriptedSampler(lambda _: 0.5), batch_size)
        return [rollout.success for rollout in rollouts]

    first, extended = outcomes(64, 64), outcomes(128, 7)
    assert set(first) == {True, False}
    assert extended[:64] == first != extended[64:]


def test_too_few_completions_are_an_error():
    sampler = ScriptedSampler(lambda _: 0.5)
    sampler.sample = lambda *_: []
    with pytest.raises(pts.PtsError, match="0 of 4 completions"):
        finished(rollouts_of().draw([Prefix()], 4), sampler)


def test_a_prefix_that_has_stopped_or_has_no_room_is_graded_with_no_sampling():
    sampler, rollouts = ScriptedSampler(lambda _: 1), rollouts_of(max_new_tokens=3, stop_ids=[9])
    prefixes = [Prefix((7, 7, 7), 2), Prefix((7, 7, 7), 3), Prefix((7, 9), 2)]
    found = finished(rollouts.draw(prefixes, 1), sampler)
    ends = [(len(draw.token_ids), draw.finish_reason, draw.success) for (draw,) in found]
    assert ends == [(1, "stop", True), (0, "length", False), (0, "stop", False)]
    assert sampler.seen == [(*PROMPT, 7, 7)]


def test_the_interval_is_newcombes():
    # Newcombe (1998), Statistics in Medicine 17, table II, method 10.
    assert Effect(0, 1, Estimate(48, 80), Estimate(56, 70)).interval() == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )
    assert Effect(0, 1, Estimate(0, 10), Estimate(10, 10)).interval() == pytest.approx(
        (0.6075, 1.0), abs=1e-4
    )


def test_a_delta_at_the_threshold_is_exact():
    assert Effect(0, 1, Estimate(20, 50), Estimate(30, 50)).delta == 0.2


def sentences(tokenizer, text):
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    whole, offsets = decode_with_offsets(tokenizer, [*PROMPT, *ids], start=len(PROMPT))
    trace = trace_of(ids, text=whole, offsets=offsets)
    spans = sentence_spans(trace)
    assert [0, *(end for _, end in spans)] == [*(start for start, _ in spans), len(ids)]
    return [trace.text_between(start, end) for start, end in spans]


@pytest.mark.parametrize(
    "expected",
    [
        ["<think>It costs 2.50 dollars.", " Wait, no.", " Therefore 5.</think>", " 5"],
        ["Steps:\n\n", "1. Ask Mr. Li.\n", "2. Add 3!", " Done?\n"],
        ["<think>\nHm\n</think>\n\n", "#### 4"],
        ["So 5! = 120.", " John F. Kennedy led the U.S. Navy.\n", "A. Mars\n", "It is B.", " Yes"],
        ["\\[\nx = 3\n\\]\n", "So it is."],
        ["好。", "猫は3匹。"],
    ],
)
def test_sentences_are_cut_where_a_reader_would(smollm, expected):
    assert sentences(smollm.tokenizer, "".join(expected)) == expected


@given(st.lists(st.sampled_from([*"a1.!? \n。é🙂\ufffd", "</think>", "Mr."]), max_size=30))
def test_sentences_join_back_to_the_exact_text(smollm, pieces):
    assert "".join(sentences(smollm.tokenizer, "".join(pieces))) == "".join(pieces)


def test_a_character_split_over_tokens_belongs_to_the_last(smollm):
    ids = smollm.tokenizer("a 𝔸 b", add_special_tokens=False)["input_ids"]
    text, offsets = decode_with_offsets(smollm.tokenizer, ids, start=1)
    pieces = [text[start:end] for start, end in pairwise(offsets)]
    assert ("".join(pieces), pieces[-2:]) == (" 𝔸 b", ["𝔸", " b"])
    assert "" in pieces
