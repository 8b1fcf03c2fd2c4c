"""`pts probe`, on a model whose block 2 holds the answer from the fourth token on."""

from dataclasses import replace
from itertools import accumulate

import pytest
import torch

from pts.runners.lens.tracking import _telling_tokens, _written_at
from tests import every_kind, inside, simulation, toys


def test_each_test_finds_the_planted_layer():
    assert {min(layers) for layers in inside.layers_shown(0, True).values()} == {2}


def test_with_nothing_planted_little_is_claimed():
    """The benchmark `planted_states` measures the rates."""
    trials = [inside.layers_shown(seed, False, questions=6, traces=4) for seed in range(6)]
    assert sum(bool(layers) for trial in trials for layers in trial.values()) <= 3


def test_an_answer_is_tracked_where_it_parts_from_the_others():
    assert _telling_tokens([(1, 7), (1, 8), (9,), (1,), ()]) == [7, 8, 9, 1, None]
    assert _telling_tokens([(1, 8), (2, 8), (1, 5), (2, 4)]) == [None, None, 5, 4]


@pytest.mark.parametrize(
    ("text", "answer", "pattern", "at"),
    [
        ("It is 8,000. Done.", "8000", None, 2),
        ("This is a test. So A.", "(A)", None, 5),
        ("Each is 0.5 so 5kg", "5", None, 4),
        ("Add up. It is five.", "5", None, 2),
        ("Sorry about that", None, "^Sorry", 0),
    ],
)
def test_an_answer_is_found_where_it_is_first_written(text, answer, pattern, at):
    pieces = [f" {word}" for word in text.split()]
    offsets = tuple(accumulate(map(len, pieces), initial=0))
    trace = replace(
        simulation.trace_of(range(len(pieces)), None, "".join(pieces), offsets), answer=answer
    )
    assert _written_at(trace, pattern) == trace.prompt_length + at


def test_the_command_says_when_an_answer_was_held_likely_and_written(cli, sql):
    every_kind.write_inputs()
    cli(
        "run",
        "--model",
        "planted",
        "--dataset",
        "many.jsonl",
        *toys.UNTRUNCATED,
        "--max-examples",
        6,
        "--max-generations",
        5,
        "--min-prob",
        0,
    )
    out = cli("probe", "--track", "drop").out
    assert out.count("Yes, at layers") == 3
    rows = sql("""
        select held_after, layer, likely_after, written_after,
            contains(traces.text, 'carry') = (first_held.text = '8') as follows
        from first_held inner join traces using (trace_id)
        where first_held.run_id = run_id_of('latest') and role = 'own'""")
    followed = [row for row in rows if row["follows"]]
    assert len(followed) > 15 and {row["held_after"] for row in rows if not row["follows"]} <= {
        None
    }
    assert {(r["held_after"], r["layer"], r["written_after"]) for r in followed} == {(4, 2, 9)}
    assert max(row["likely_after"] for row in followed) == 4
    probes = {
        row["layer"]: row for row in sql("from curve_probes where run_id = run_id_of('latest')")
    }
    assert (
        probes[2]["r2_probe"] > 0.8 > 0.5 > probes[1]["r2_probe"] and probes[2]["r2_control"] < 0.1
    )
    query = """
        from tracks inner join traces using (trace_id)
        where tracks.run_id = run_id_of('latest') and layer = 2 and role = 'chosen' limit 20"""
    module = toys.planted_model().module
    for row in sql(query):
        states = module(torch.tensor([row["token_ids"]]), output_hidden_states=True).hidden_states[
            3
        ]
        probs = module.lm_head(module.model.norm(states[0, row["position"]])).softmax(-1)
        assert row["readout_score"] == pytest.approx(probs[row["token_id"]].item(), abs=1e-5)
    assert {"tracks", "probes"} <= {line[8:].split("-")[0] for line in cli("plot").out.split()}
