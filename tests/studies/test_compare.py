import math
from pathlib import Path

import numpy as np
import pytest

from pts.runners.bootstrap import mean_interval
from pts.schema import loops
from pts.schema.records import Manifest
from pts.store.run_writer import RunWriter
from pts.store.warehouse import Warehouse
from pts.store.writer import Writer
from tests import toys
from tests.samples import write_jsonl


def store_run(run_id, answers, seed=None, condition=None, **changes):
    """`answers` has a word for each cluster, and in it a 1 for each right answer."""
    events = [
        loops.readout(
            run_id,
            **{
                "model_id": "m",
                "example_id": f"{cluster}-{n}",
                "cluster_id": str(cluster),
                "condition": condition,
                "task_depth": 1,
                "loop_index": 1,
                "prediction": "T" if mark == "1" else "F",
                "final_target": "T",
                "final_correct": mark == "1",
                "final_loss": 0.25 if mark == "1" else 2.0,
            }
            | changes,
        )
        for cluster, word in enumerate(answers.split())
        for n, mark in enumerate(word)
    ]
    with RunWriter(Writer(Warehouse()), Manifest(run_id=run_id, kind="test", seed=seed)) as run:
        run.add(*events, unit=0)


def compare(cli, *arguments):
    return {row["metric"]: row for row in cli("compare", *arguments, "--format", "json").json}


def test_seeds_are_averaged_and_paired_by_their_number(cli):
    store_run("a1", "1000 0 0 0 0 0", seed=1)
    store_run("a2", "1111 1 1 0 0 0", seed=2)
    store_run("b1", "1111 0 0 0 0 0", seed=1)
    store_run("b2", "1111 1 0 0 0 0", seed=2)
    found = compare(cli, "a1,a2", "b2,b1")
    accuracy = found["accuracy"]
    assert [accuracy[key] for key in ("first", "second", "difference")] == pytest.approx(
        [3.5 / 9, 4.5 / 9, 1 / 9]
    )
    assert [(p["seed"], round(9 * p["difference"])) for p in accuracy["pairs"]] == [(1, 3), (2, -1)]
    assert [accuracy[key] for key in ("wins", "losses", "examples", "clusters")] == [1, 1, 9, 6]
    assert found["nll"]["difference"] == pytest.approx(-1.75 / 9)
    assert "brier" not in found
    assert "only 6 clusters" in cli("compare", "a1,a2", "b1").err


def test_whole_clusters_are_resampled(cli):
    store_run("a", " ".join(["0" * 20] * 40))
    store_run("b", " ".join(["0" * 20, "1" * 20] * 20))
    found = compare(cli, "a", "b")["accuracy"]
    half = 1.96 * math.sqrt(0.25 / 40)
    assert [found["low"], found["high"]] == pytest.approx([0.5 - half, 0.5 + half], abs=0.03)


@pytest.mark.slow
def test_the_interval_covers_the_truth_where_questions_are_correlated():
    """Worlds differ in size, and each helps or harms all its questions together."""
    rng, covered, trials = np.random.default_rng(0), np.zeros(2), 600
    for trial in range(trials):
        sizes = rng.integers(1, 13, 150)
        lift = np.repeat(rng.choice([-0.3, 0.4], len(sizes)), sizes)
        first, second = (rng.random((3, sizes.sum())) < 0.5 + shift for shift in (0, lift))
        gaps = second.mean(axis=0) - first.mean(axis=0)
        sums = np.add.reduceat(gaps, sizes.cumsum() - sizes)
        for n, clusters in enumerate([(sums, sizes), (gaps, np.ones_like(gaps))]):
            low, high = mean_interval(*clusters, draws=400, seed=trial)
            covered[n] += low <= 0.05 <= high
    by_world, by_question = covered / trials
    assert 0.925 <= by_world <= 0.97
    assert by_question < 0.8


@pytest.mark.parametrize(
    ("answers", "changes", "words"),
    [
        ("11 1", {}, "'1-1' is in only 1 of the 2"),
        ("11 11", {"final_target": "U"}, "another target"),
        ("11 11", {"cluster_id": "other"}, "another prompt, world or depth"),
        ("11 11", {"task_depth": 2}, "no graded examples"),
    ],
)
def test_runs_that_differ_are_refused(cli, answers, changes, words):
    store_run("a", "10 10")
    store_run("b", answers, **changes)
    assert words in cli("compare", "a", "b").error


def test_groups_that_cannot_be_paired_are_refused(cli):
    for name in "abcde":
        store_run(name, "1", condition="x")
    assert "twice" in cli("compare", "a,a", "b,c").error
    assert "2 and 3 runs" in cli("compare", "a,b", "c,d,e").error
    assert "in the condition 'y'" in cli("compare", "a:x", "b:y").error


def test_banks_and_searches_pair_by_question(cli, sql, markov_flags):
    cli("sample", *markov_flags, "--num-samples", 10)
    cli("run", *markov_flags, "--max-generations", 1)
    bank, search = (row["run_id"] for row in sql("from runs order by run_number"))
    found = compare(cli, bank, search)["accuracy"]
    assert found["first"] == pytest.approx(sql("from bank_summary")[0]["accuracy"])
    baseline = sql("select avg(baseline_prob) as p from questions")[0]["p"]
    assert (found["second"], found["low"]) == (pytest.approx(baseline), None)
    Path("questions.jsonl").write_text(Path("questions.jsonl").read_text().replace("n 0", "n 9"))
    cli("sample", *markov_flags)
    assert "another prompt" in cli("compare", bank, "latest").error


@pytest.mark.slow
def test_it_names_the_settings_and_the_questions_that_differ_and_not_those_that_chance_moved(
    cli, sql
):
    """Each question's last word decides its chance, and only two of those change."""
    chances = {f"q{n}": 0.5 for n in range(40)}
    write_jsonl("q.jsonl", [{"question": word, "answer": 8} for word in chances])
    for seed, changes in enumerate([{}, {"q3": 0.95, "q7": 0.05}]):
        chain = {word: {"8": p, "7": 1 - p} for word, p in (chances | changes).items()}
        chain |= {word: {toys.EOS: 1.0} for word in ("<unk>", "7", "8", toys.EOS)}
        flags = ["--model", toys.save(toys.markov_model(chain), f"m{seed}"), "--seed", seed]
        flags += ["--batch-size", 64 << seed, "--max-new-tokens", 4 + seed]
        cli("sample", "--dataset", "q.jsonl", *toys.UNTRUNCATED, "--num-samples", 60, *flags)
    runs = [row["run_id"] for row in sql("from runs order by run_number")]
    found = compare(cli, *runs)["accuracy"]
    assert [[row["query"] for row in found[way]] for way in ("better", "worse")] == [["q3"], ["q7"]]
    settings = {row["setting"]: (row["first"], row["second"]) for row in found["settings"]}
    assert settings.keys() == {"model_id", "model_revision", "seed", "max_new_tokens"}
    assert settings["max_new_tokens"] == ([4], [5])
    out = cli("compare", *runs).out
    assert "Questions that got worse" in out and "wins" not in out and "won" not in out


def test_an_answer_with_no_sampling_has_changed_if_it_flipped_in_every_run(cli):
    for name, answers in {"a": "0011", "b": "0111", "c": "1101", "d": "1110"}.items():
        store_run(name, answers)
    found = compare(cli, "a,b", "c,d")["accuracy"]
    assert ([row["example_id"] for row in found["better"]], found["worse"]) == (["0-0"], [])
    assert [row["example_id"] for row in compare(cli, "a", "c")["accuracy"]["worse"]] == ["0-2"]


def test_a_sweep_is_scored_by_depth_label_and_any_group(cli, sql, markov_folder):
    """After "Hence" the model gives 8 a chance of 0.9, and after "Thus" 0.1."""
    cases = [("Hence", "8")] * 3 + [("Thus", "8"), ("Thus", "7")]
    tasks = [{"prompt": p, "answers": ["7", "8"], "final_target": t} for p, t in cases]
    flags = ["--model", markov_folder, "--loop-layers", 1, 3, "--loops", 2]
    cli("loop", "sweep", "--tasks", write_jsonl("t.jsonl", tasks), *flags)
    (whole,) = sql("from scores_by_depth")
    nll = -(4 * math.log(0.9) + math.log(0.1)) / 5
    assert [whole[key] for key in ("examples", "accuracy", "nll", "brier")] == pytest.approx(
        [5, 0.8, nll, (4 * 0.02 + 1.62) / 5], abs=1e-5
    )
    assert [row["accuracy"] for row in sql("from scores_by_label order by target")] == [1, 0.75]
    (row,) = sql("""
        with mine as (select *, query as group_key from scored_examples)
        from macro_accuracy('mine')""")
    assert [row[key] for key in ("groups", "accuracy", "macro_accuracy")] == [2, 0.8, 0.75]
