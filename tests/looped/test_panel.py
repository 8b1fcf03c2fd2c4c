"""The diagnostic panel, on imported results that are small enough to work out by hand."""

import csv
import math
import random
from pathlib import Path

import duckdb
import pytest
from scipy.stats import binomtest

from pts.ingest.pointer import SYMBOLS, Pointer, Split, generate
from pts.schema import loops
from tests.looped.plain import rows
from tests.samples import store, write_jsonl

HEADER = "example_id,task_depth,loop,initial_state,prediction,intermediate_target,final_target"
# Each graph's start and path. a enters a cycle of 2 after a step, and c never closes its own.
PATHS = {"a": "ABCBC", "b": "DDDDD", "c": "EFGHI"}
# By graph and step count: the coda's answers, and the direct head's.
ANSWERS = {
    ("a", 2): ("BC", "BC"),
    ("a", 4): ("BBCB", "BCBB"),
    ("b", 2): ("DD", "DX"),
    ("b", 4): ("DDDD", "DDDD"),
    ("c", 2): ("XG", "FG"),
    ("c", 4): ("FGFI", "FGFI"),
}


def results(answers=ANSWERS):
    return [
        (f"{graph}-steps-{d}", d, t, path[0], coda[t - 1], path[t], path[d], direct[t - 1])
        for (graph, d), (coda, direct) in answers.items()
        for path in [PATHS[graph]]
        for t in range(1, len(coda) + 1)
    ]


def imported(cli, lines, header=f"{HEADER},r_prediction", name="trajectories.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join([header, *(",".join(map(str, line)) for line in lines)]))
    return cli("import", name).out


def wilson(hits, trials):
    interval = binomtest(hits, trials).proportion_ci(method="wilson")
    return pytest.approx(interval.low, abs=1e-6), pytest.approx(interval.high, abs=1e-6)


def as_the_last_release_stored_them():
    names = HEADER.replace("loop", "loop_index").split(",")
    events = [
        loops.readout(
            "old",
            **dict(zip(names, line, strict=False)),
            model_id="m",
            intermediate_correct=line[4] == line[5],
            final_correct=line[4] == line[6],
            metadata={"r_prediction": line[7], "r_intermediate_loss": "0,5"},
        )
        for line in results()
    ]
    store("warehouse", "old", events)


@pytest.mark.parametrize("release", ["this", "last"])
def test_the_panel_equals_the_case_worked_out_by_hand(cli, release):
    if release == "this":
        imported(cli, results())
    else:
        as_the_last_release_stored_them()
    counts = "both_right, r_right_c_wrong, c_right_r_wrong, both_wrong, graphs_r_right_c_wrong"
    assert rows(f"select task_depth, {counts}, agreement from direct_vs_coda order by 1") == [
        (2, 4, 1, 1, 0, 1, 4 / 6),
        (4, 8, 2, 0, 2, 1, 10 / 12),
    ]
    errors = "task_depth, first_error_loop, outcome, examples, share"
    assert rows(f"select {errors} from first_errors order by all") == [
        (2, 1, "error", 1, 1 / 3),
        (2, None, "none", 2, 2 / 3),
        (4, 2, "error", 1, 1 / 3),
        (4, 3, "error", 1, 1 / 3),
        (4, None, "none", 1, 1 / 3),
    ]
    # After its slip, a follows its own answers, and c does not. No target shows the rule for X.
    followed = "task_depth, previous_correct, graphs, steps, judged, consistent"
    assert rows(f"select {followed} from local_consistency order by all") == [
        (2, False, 0, 1, 0, 0),
        (2, True, 2, 2, 2, 2),
        (4, False, 2, 3, 3, 2),
        (4, True, 3, 6, 6, 4),
    ]
    strata = "stratum, value, graphs, examples, trajectory_accuracy"
    assert rows(f"select {strata} from graph_strata order by all") == [
        ("cycle_period", 1, 1, 2, 1),
        ("cycle_period", 2, 1, 2, 0.5),
        ("cycle_period", None, 1, 2, 0),
        ("transient_length", 0, 1, 2, 1),
        ("transient_length", 1, 1, 2, 0.5),
        ("transient_length", None, 1, 2, 0),
    ]
    # Two right queries on one graph are one success.
    bounds = "select low, high from graph_strata where stratum = 'cycle_period' and value = 1"
    assert rows(bounds) == [wilson(1, 1)]
    matched = "requested_depth, graphs, disagreeing_graphs, compared_loops, disagreements"
    assert rows(f"select {matched}, low, high from matched_counts") == [
        (2, 3, 2, 6, 2, *wilson(1, 3))
    ]
    if release == "last":
        assert rows("select distinct r_intermediate_loss from readouts") == [(0.5,)]


def test_a_stop_or_a_gap_before_any_error_is_not_a_whole_trajectory(cli):
    imported(cli, [line for line in results() if line[0].endswith("4") and line[2] != 2])
    outcomes = "select outcome, first_error_loop, examples from first_errors"
    assert rows(outcomes) == [("unobserved", None, 3)]


def test_a_direct_heads_flag_must_agree_with_its_prediction(cli):
    lines = [(*line, line[7] == line[5], True) for line in results()]
    header = f"{HEADER},r_prediction,r_intermediate_correct,r_c_agree"
    assert "4 rejected" in imported(cli, lines, header)
    assert "r_c_agree is True" in rows("select reason from rejects")[0][0]


def test_an_import_rebuilds_its_graphs_only_if_every_target_agrees(cli):
    tasks = list(generate(5, Split("test", 40, (1, 3)), cyclic=True))
    lines = [
        (task["example_id"], task["task_depth"], t, "", "A", target, task["final_state"])
        for task in tasks
        for t, target in enumerate(task["intermediate_states"], start=1)
    ]
    imported(cli, lines, HEADER)
    other = SYMBOLS[SYMBOLS.index(lines[-2][5]) - 1]
    imported(cli, [*lines[:-2], (*lines[-2][:5], other, lines[-2][6]), lines[-1]], HEADER)
    query = "select rule_table, transient_length, cycle_period from pointer_graphs "
    query += "join runs using (run_id) where run_number = {} order by example_id"
    assert rows(query.format(1)) == [
        ("".join(b for _, b in sorted(t["mapping"])), t["transient_length"], t["cycle_period"])
        for t in tasks
    ]
    assert all("?" in table for table, *_ in rows(query.format(2)))
    # The two depths of a table have ids of their own, and are still one graph.
    assert rows("select distinct graphs from matched_counts") == [(20,)]
    assert rows("select count(distinct cluster_id) from scored_examples") == [(20,)]


def test_a_sweeps_graphs_come_from_its_prompts(cli):
    Path("m.py").write_text(
        "import pts\nclass M:\n    revision = '1'\n    def loops(self, prompts, answers):\n"
        "        while True: yield pts.LoopOutput([[0] * 26] * len(prompts))"
    )
    tasks = list(generate(7, Split("test", 24, (1, 2)), cyclic=True))
    write_jsonl("t.jsonl", [task | {"example_id": f"{n:02}"} for n, task in enumerate(tasks)])
    cli("loop", "sweep", "--model", "m.py:M", "--tasks", "t.jsonl")
    query = "select transient_length, cycle_period, count(distinct graph_id) over () "
    assert rows(f"{query} from pointer_graphs order by example_id") == [
        (task["transient_length"], task["cycle_period"], 12) for task in tasks
    ]


@pytest.mark.slow
def test_the_published_results_give_the_published_graphs(cli, outside_data):
    folder = outside_data("loop")
    cli("import", folder / "stopped-cyclic16", folder / "sweep-first8")
    tables = dict(rows("select example_id, rule_table from pointer_graphs"))
    for name in ("v2-native-first1", "v1-seed17-test-first4"):
        for example, prompt in duckdb.sql(
            f"select example_id, prompt from '{folder}/tasks/{name}.jsonl'"
        ).fetchall():
            assert tables[example] == "".join(b for _, b in sorted(Pointer.parse(prompt).rules))
    with (folder / "stopped-cyclic16/decisions.csv").open() as file:
        exact = [(int(r["task_depth"]), r["exact_stop"] == "True") for r in csv.DictReader(file)]
    cohorts = {"trained": (1, 2, 3, 4, 5, 6, 8, 10, 12), "held_out": (7, 9, 11)}
    for cohort, rate in rows("select cohort, exact_stop_rate from stop_cohorts"):
        own = [is_exact for d, is_exact in exact if d in cohorts.get(cohort, range(13, 99))]
        assert rate == sum(own) / len(own)


def test_stops_by_cohort(cli):
    stops = {("a", 1): 1, ("a", 3): 3, ("b", 1): 1, ("b", 3): 3, ("a", 2): 1, ("a", 4): 3}
    lines = [
        (f"{g}-steps-{d}", d, t, "", PATHS[g][t], PATHS[g][t], PATHS[g][d], t == stop)
        for (g, d), stop in stops.items()
        for t in range(1, stop + 1)
    ]
    Path("run").mkdir()
    model = {"train_max_depth": 3, "train_depths": [1, 3]}
    write_jsonl("run/summary.json", [{"status": "complete", "loops": 8, "model": model}])
    imported(cli, lines, f"{HEADER},stopped", "run/trajectories.csv")
    query = "cohort, graphs, examples, exact_stop_rate, early_stop_rate, joint_low, joint_high"
    assert rows(f"select {query} from stop_cohorts order by all") == [
        ("held_out", 1, 1, 0, 1, *wilson(0, 1)),
        ("trained", 2, 4, 1, 0, *wilson(2, 2)),
        ("unseen_depth", 1, 1, 0, 1, *wilson(0, 1)),
    ]


def test_many_checkpoints_and_precisions_against_one_reference(cli):
    mended = ANSWERS | {("a", 4): ("BCBC",) * 2, ("c", 2): ("FG",) * 2, ("c", 4): ("FGHI",) * 2}
    slipped = ANSWERS | {("b", 4): ("DDDX",) * 2}
    header = f"{HEADER},r_prediction,intermediate_margin,condition"
    imported(cli, [(*line, 1, "") for line in results(mended)], header)
    imported(cli, [(*line, 1, "") for line in results()[1:]], header)
    panel = [(*line, 1, "fp32") for line in results()]
    imported(cli, panel + [(*line, line[2] / 2, "bf16") for line in results(slipped)], header)
    better, shorter, both = (r[0][:8] for r in rows("from runs order by run_number"))
    query = "select condition, graphs, examples, trajectory_change, graphs_better, graphs_worse, "
    query += "mean_correct_prefix_change, prediction_flips, graphs_with_flips, "
    query += "max_target_margin_change from compare_to_reference({}) order by all"
    expected = [
        ("bf16", 3, 6, -1 / 6, 0, 1, -1 / 6, 1, 1, 1),
        (None, 3, 6, 0.5, 2, 0, 7 / 6, 5, 2, 0),
    ]
    assert rows(query.format(f"'{both}:fp32'")) == expected
    assert rows(query.format(f"'{both}:fp32', ['{better}']")) == expected[1:]
    by_depth = f"compare_to_reference('{better}', ['{both}:fp32'], by_depth := true)"
    assert rows(f"select task_depth, trajectory_change, low from {by_depth} order by 1") == [
        (2, -1 / 3, pytest.approx(-wilson(1, 3)[1].expected, abs=1e-6)),
        (4, -2 / 3, pytest.approx(-wilson(2, 3)[1].expected, abs=1e-6)),
    ]
    for arguments, cause in [
        (f"'{both}'", "several conditions"),
        (f"'{both}:fp8'", "fp8 names no"),
        (f"'{better}', ['{shorter}']", "cannot be paired"),
    ]:
        with pytest.raises(duckdb.Error, match=cause):
            rows(query.format(arguments))


def test_a_changes_interval_holds_its_rate_where_a_graphs_queries_all_go_one_way():
    chance, worlds = random.Random(0), 2000
    graphs = [
        f"{world},{size},{size * (luck < 0.2)},{size * (luck > 0.8)}"
        for world in range(worlds)
        for size, luck in ((chance.choice((1, 4, 12)), chance.random()) for _ in range(32))
    ]
    Path("graphs.csv").write_text("\n".join(["world,asked,gained,lost", *graphs]))
    Path("warehouse").mkdir()
    bounds = "select _change_bound(gained, lost, asked, -1) > 0 "
    bounds += "or _change_bound(gained, lost, asked, 1) < 0 from 'graphs.csv' group by world"
    alarms = sum(row[0] for row in rows(bounds)) / worlds
    assert 0.01 < alarms < 0.05 + 2 * math.sqrt(0.05 * 0.95 / worlds)
