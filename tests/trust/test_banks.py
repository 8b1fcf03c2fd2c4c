import itertools
import json
import math
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pts
from pts.schema.ids import derive_seed
from pts.schema.records import Sample
from tests import toys
from tests.samples import store, write_jsonl

CHECKS = """
def thinks(response): return "think" in response or "answer" in response
def zero(response): return 0
def fragile(response):
    import os
    return 1 / (not os.path.exists("break") or "answer" in response)
"""


@pytest.fixture
def flags(markov_folder):
    cells = [("a", 1)] * 5 + [("a", 2)] * 3 + [("b", 1)]
    rows = [
        {"question": f"Q{n}?", "answer": 8, "topic": topic, "level": level}
        for n, (topic, level) in enumerate(cells)
    ]
    write_jsonl("grid.jsonl", rows)
    Path("mine.py").write_text(CHECKS)
    return ["--model", markov_folder, "--dataset", "grid.jsonl", *toys.UNTRUNCATED]


@pytest.mark.parametrize(
    ("grid", "rows"),
    [
        (["fixed", "--max-examples", 6], [5, 1]),
        (["stratified", "--rows-per-condition", 2], [2, 2, 1]),
        (["exhaustive"], [5, 3, 1]),
    ],
)
def test_each_grid_takes_its_rows(cli, sql, flags, grid, rows):
    assert cli("sample", *flags, "--by", "topic,Level", "--grid", *grid).code == 0
    found = sql("select * from bank_conditions order by condition->>'topic', condition->>'level'")
    assert [(row["questions"], row["samples"]) for row in found] == [(n, 4 * n) for n in rows]
    assert found[0]["condition"] == {"topic": "a", "level": "1"}
    assert sql("select count(distinct seed) as n from samples") == [{"n": 4 * sum(rows)}]


def test_a_sample_does_not_depend_on_the_grid_or_the_batch(cli, sql, flags):
    cli("sample", *flags, "--grid", "exhaustive", "--num-samples", 6)
    cli("sample", *flags, "--grid", "stratified", "--by", "topic", "--batch-size", 1)
    groups = sql("""
        select count(distinct (seed, token_ids)) as kinds from samples
        group by dataset_item_id, sample_index having count(*) = 2""")
    assert groups == [{"kinds": 1}] * 20


def test_gates_alone_decide_acceptance(cli, sql, flags):
    checks = ["--gate", "mine.py:thinks", "--diagnostic", "mine.py:zero"]
    assert cli("sample", *flags, *checks).code == 0
    rows = sql("from samples")
    assert [r["accepted"] for r in rows] == ["think" in r["text"] for r in rows]
    assert [r["success"] for r in rows] == [r["text"].endswith("8") for r in rows]
    assert len({(r["accepted"], r["success"]) for r in rows}) == 4
    accepted = sum(r["accepted"] for r in rows)
    assert sql("select acceptance_rate from bank_summary") == [{"acceptance_rate": accepted / 36}]
    assert sql("select role, passed, mean from bank_checks where name ^@ 'mine' order by 1") == [
        {"role": "diagnostic", "passed": None, "mean": 0},
        {"role": "gate", "passed": accepted, "mean": pytest.approx(accepted / 36)},
    ]


def test_a_cut_off_sample_is_not_accepted(cli, sql, flags):
    cli("sample", *flags, "--max-new-tokens", 3)
    assert sql("select samples, accepted from bank_summary") == [{"samples": 36, "accepted": 0}]


def test_raw_output_outlives_a_check_that_fails_on_it(cli, sql, flags):
    command = ["sample", *flags, "--diagnostic", "mine.py:fragile"]
    Path("break").touch()
    assert "ZeroDivisionError" in cli(*command).error
    assert sql("select samples, judged from bank_summary") == [{"samples": 36, "judged": 0}]
    Path("break").unlink()
    assert cli(*command).code == 0
    assert sql("select samples, judged from bank_summary") == [{"samples": 36, "judged": 36}]


def distance(one, other):
    a, b = (set(itertools.pairwise([None, *tokens])) for tokens in (one, other))
    return 1 - len(a & b) / math.sqrt(len(a) * len(b))


def stored_bank(folder, token_lists, condition_of):
    fields = {"run_id": "r", "question_index": 0, "prompt_token_ids": (), "token_probs": ()}
    fields |= {"text": "", "finish_reason": "stop"}
    samples = [
        Sample(
            sample_index=n,
            seed=derive_seed(n),
            condition={"c": str(condition_of(n))},
            token_ids=tuple(tokens),
            **fields,
        )
        for n, tokens in enumerate(token_lists)
    ]
    store(folder, "r", samples)
    return pts.connect(folder)


@settings(max_examples=4)
@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), min_size=4, max_size=9))
def test_diversity_is_the_mean_over_every_pair(tmp_path_factory, token_lists):
    def expected(lists):
        pairs = [distance(*pair) for pair in itertools.combinations(lists, 2)]
        return pytest.approx((len({*map(tuple, lists)}), len(pairs), fmean(pairs)), abs=1e-9)

    views = stored_bank(tmp_path_factory.mktemp("bank"), token_lists, lambda n: n % 2)
    columns = "select unique_samples, pairs, diversity from"
    assert views.sql(f"{columns} bank_summary").fetchall() == [expected(token_lists)]
    assert views.sql(f"{columns} bank_conditions order by condition").fetchall() == [
        expected(token_lists[start::2]) for start in (0, 1)
    ]


def test_a_large_bank_is_sampled_overall_and_exact_within_a_condition():
    views = stored_bank("w", [[n // 500] for n in range(1000)], lambda n: 0)
    exact = 500 * 500 / math.comb(1000, 2)
    columns = "select pairs, diversity from"
    assert views.sql(f"{columns} bank_conditions").fetchall() == [(499_500, pytest.approx(exact))]
    assert views.sql(f"{columns} bank_summary").fetchall() == [
        (100_000, pytest.approx(exact, abs=0.01))
    ]


def test_a_benchmark_gives_each_figure_a_scope_and_agrees_with_the_store(cli, sql, flags):
    report = json.loads(cli("benchmark", *flags).out)
    parts = ("calibration", "acceptance", "accuracy", "diversity", "throughput", "latency")
    assert all(report[part]["scope"] for part in (*parts, "peak_memory"))
    (totals,) = sql("select sum(len(token_ids)) as n, avg(success::int) as mean from samples")
    assert report["throughput"]["tokens"] == totals["n"]
    assert report["accuracy"]["accuracy"] == totals["mean"]
    assert (report["latency"]["calls"], report["calibration"]["status"]) == (9, "passed")
    again = json.loads(cli("benchmark", *flags).out)
    assert (again["run_id"], again["throughput"]["tokens"]) == (report["run_id"], totals["n"])


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (["--by", "colour"], "colour"),
        (["--grid", "stratified"], "--by"),
        (["--grid", "exhaustive", "--max-examples", 2], "fixed --grid only"),
        (["--gate", "thinks"], "module:function"),
    ],
)
def test_mistakes_are_named(cli, flags, extra, words):
    assert words in cli("sample", *flags, *extra).error
