import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import pytest

import pts
from tests.samples import loop_event, store, write_jsonl

HEADER = "example_id,task_depth,loop,prediction,intermediate_target,final_target,final_margin"
MISSING, WRONG, RIGHT, TIED = range(4)  # a tie that argmax decides for the target
CASES = [(d, p) for d in range(1, 6) for p in itertools.product(range(4), repeat=5) if any(p)]


def write_trajectories(rows, name="trajectories.csv", header=HEADER):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


@pytest.fixture
def patterns(cli):
    rows = [
        (
            f"e{n}",
            depth,
            loop,
            "F" if kind == WRONG else "T",
            "",
            "T",
            {WRONG: -1, RIGHT: 2, TIED: 0}[kind],
        )
        for n, (depth, pattern) in enumerate(CASES)
        for loop, kind in enumerate(pattern, start=1)
        if kind != MISSING
    ]
    assert "0 rejected" in cli("import", write_trajectories(rows[::-1]), "--terminal").out


def test_repair_and_damage_equal_a_reference_on_every_pattern(patterns, sql):
    expected = Counter()
    for depth, pattern in CASES:
        for loop, (now, then) in enumerate(itertools.pairwise(pattern), start=1):
            if MISSING not in (now, then):
                kind = "_to_".join("wrong" if state == WRONG else "right" for state in (now, then))
                for scope in ["all_loops_observational"] + ["post_nominal"] * (loop >= depth):
                    expected.update([(depth, scope, loop, kind), (None, scope, loop, kind)])
    rows = sql("from repair_damage union all by name from repair_damage_by_depth")
    kinds = ["wrong_to_wrong", "wrong_to_right", "right_to_right", "right_to_wrong"]
    assert {
        (r["task_depth"], r["scope"], r["loop_index"], k): r[k] for r in rows for k in kinds
    } == expected
    for row in rows:
        ww, wr, rr, rw = (row[kind] for kind in kinds)
        assert (row["repair_rate"], row["damage_rate"]) == (wr / (ww + wr), rw / (rr + rw))
        assert row["net_gain"] == pytest.approx(
            (wr + rr) / row["examples"] - (rr + rw) / row["examples"]
        )
        assert row["net_gain"] == pytest.approx(row["accuracy_at_next"] - row["accuracy_at_t"])
    stored = sql(
        "select task_depth, loop_index, transition_type, count(*) n "
        "from transitions where post_nominal group by all"
    )
    assert {
        (r["task_depth"], "post_nominal", r["loop_index"], r["transition_type"]): r["n"]
        for r in stored
    } == {key: count for key, count in expected.items() if key[0] and key[1] == "post_nominal"}


def test_survival_equals_a_reference_on_every_pattern(patterns, sql):
    expected = Counter()
    for depth, pattern in CASES:
        first = next((i for i in range(depth - 1, 5) if pattern[i] >= RIGHT), None)
        for extra, group in itertools.product(range(5), (depth, None)):
            span = () if first is None else pattern[first : first + extra + 1]
            is_observed = len(span) == extra + 1 and MISSING not in span
            expected[group, extra, "never_solved" if first is None else "solved"] += 1
            expected[group, extra, "observed"] += is_observed
            expected[group, extra, "censored"] += first is not None and not is_observed
            expected[group, extra, "continuously_correct"] += is_observed and WRONG not in span
    rows = sql("from survival union all by name from survival_by_depth")
    names = {name for _, _, name in expected}
    assert {(r["task_depth"], r["extra_loops"], n): r[n] for r in rows for n in names} == dict(
        expected
    )
    for row in rows:
        assert row["survival"] == (
            row["continuously_correct"] / row["observed"] if row["observed"] else None
        )


def test_a_tie_is_right_by_argmax_and_wrong_by_margin(patterns, sql):
    place = "where task_depth = 1 and loop_index = 1"
    assert sql(f"select final_accuracy from accuracy_heatmap {place}") == [
        {"final_accuracy": 2 / 3}
    ]
    for gamma, expected in [(2, [512, 0, 256]), (3, [512, 256, 0])]:
        (row,) = sql(f"select wrong, fragile, robust from margin_classes({gamma}) {place}")
        assert list(row.values()) == expected


@pytest.fixture
def story(cli):
    """Depth 2 with the path A, B. One example goes right, wrong, right; one is never right."""
    answers = {"mended": "ABCBB", "lost": "BCCCC"}
    rows = [
        (
            name,
            2,
            loop,
            answer,
            "AB"[loop - 1 : loop],
            "B",
            1,
            loop,
            1 / loop,
            min(loop / 4, 1),
            name[0],
        )
        for name, text in answers.items()
        for loop, answer in enumerate(text, start=1)
    ]
    header = HEADER + ",predicted_margin,answer_entropy,stop_probability,family"
    return lambda *flags, name="trajectories.csv", edit=list: cli(
        "import", write_trajectories(edit(rows), name, header), *flags
    )


def values(rows):
    return [tuple(row.values()) for row in rows]


def test_a_continuing_task_has_observations_only(story, sql):
    story()
    assert values(sql("select distinct scope from repair_damage")) == [("all_loops_observational",)]
    assert sql("from survival") == sql("from transitions where post_nominal") == []
    assert sql(
        "select repair_rate from repair_damage_by(by_family := true) "
        "where family = 'm' and loop_index = 4"
    ) == [{"repair_rate": None}]


def test_the_diagnostic_views(story, sql):
    story("--terminal")
    outcomes = "trajectory_correct, first_error_loop, correct_prefix_length, early_final_match"
    assert values(sql(f"select {outcomes} from example_outcomes order by example_id")) == [
        (False, 1, 0, True),
        (True, None, 2, False),
    ]
    assert values(
        sql("select at_risk, accuracy from conditional_transitions order by loop_index")
    ) == [(2, 0.5), (1, 1)]
    assert values(
        sql("select first_final_correct_loop, examples from first_correct_by_depth order by 1")
    ) == [(1, 1), (2, 1)]
    assert values(
        sql("select hold_accuracy, gain_over_holding from hold_at_depth where loop_index = 3")
    ) == [(0.5, -0.5)]
    rates = "no_op_rate, oscillation_rate, top_answer_share, repeated_errors, mean_sharpening"
    assert values(
        sql(f"select {rates} from loop_diagnostics where loop_index in (3, 4) order by loop_index")
    ) == [
        (0.5, 0, 1, 1, 1),
        (0.5, 0.5, 0.5, 1, 1),
    ]


@pytest.mark.parametrize(
    ("arguments", "stops"),
    [
        ("'requested_depth'", [(2, "exact"), (2, "exact")]),
        ("'oracle'", [(5, "cap"), (4, "late")]),
        ("'oracle', k := 1", [(5, "cap"), (2, "exact")]),
        ("'oracle', k := 3", [(5, "cap"), (5, "cap")]),
        ("'stability'", [(3, "late"), (5, "late")]),
        ("'stability', k := 3", [(4, "late"), (5, "cap")]),
        ("'margin', threshold := 1", [(2, "exact"), (2, "exact")]),
        ("'entropy', threshold := 0.25", [(4, "late"), (4, "late")]),
        ("'stop_head', threshold := 0.25", [(1, "early"), (1, "early")]),
        # A run of three, and then t / 5 + d / 5 + 0.1 t - 1 / t against 1.3.
        ("'learned', 0.5, head := [0, 0, 0, 0, 4, -2.5]", [(4, "late"), (5, "cap")]),
        ("'learned', 0.5, head := [1, 1, 0.1, -1, 0, -1.3]", [(4, "late"), (4, "late")]),
    ],
)
def test_replayed_policies(story, sql, arguments, stops):
    story()
    rows = sql(f"from replay_stops({arguments}) order by example_id")
    kinds = {
        "exact_stop": "exact",
        "early_stop": "early",
        "late_stop": "late",
        "cap_fallback": "cap",
    }
    assert [
        (r["executed_loops"], *(kind for key, kind in kinds.items() if r[key])) for r in rows
    ] == stops
    (summary,) = sql(f"with d as (from replay_stops({arguments})) from summarise_stops('d')")
    assert summary["loop_savings_fraction"] == pytest.approx(1 - sum(n for n, _ in stops) / 10)


def test_paired_runs_must_have_the_same_data(story, sql, cli):
    def changed(index, value, last=None):
        return lambda rows: [(*rows[0][:index], value, *rows[0][index + 1 :]), *rows[1:last]]

    story()
    first = sql("from runs")[0]["run_id"]
    query = "select prediction_flips, correct_prefix_change "
    query += f"from compare_sweeps('{first}', 'latest') order by example_id"
    story(edit=changed(3, "C"))
    assert values(sql(query)) == [(0, 0), (1, -2)]
    for edit in (changed(4, "Z"), changed(3, "A", last=-1)):
        story(edit=edit)
        assert "cannot be paired" in cli("sql", query).error


def test_a_folder_is_terminal_or_whole_only_if_its_summary_says_so(story, sql):
    for name, summary in [
        ("a", {"status": "running"}),
        ("b", {"status": "complete", "task_variant": "absorbing-terminal-v1"}),
        ("c", {"status": "complete", "executed_example_loops": 11}),
    ]:
        Path(name).mkdir()
        write_jsonl(f"{name}/summary.json", [summary])
        story(name=f"{name}/trajectories.csv")
    assert values(sql("select status from runs order by run_number")) == [
        ("failed",),
        ("complete",),
        ("failed",),
    ]
    assert values(sql("select distinct run_status from survival")) == [("complete",)]


CLEAN = """example_id,task_depth,loop,seed,prediction,final_target,final_correct,final_margin
test-000001-82297e76f221a0b2,1,1,9379166748309299378,T,T,True,1.5e-05
test-000001-82297e76f221a0b2,1,2,9379166748309299378,F,T,False,-1.234
"""


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";").replace(".", ",").replace("True", "TRUE").replace("\n", "\r\n"),
        "\ufeffMy sweep,,\n\n" + CLEAN.replace("\n", "\n,,,\n").replace("example_id", "Example ID"),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
        CLEAN.replace("9379166748309299378", "9.37917E+18"),
    ],
    ids=range(4),
)
def test_csv_as_spreadsheets_save_it_gives_the_clean_result(cli, sql, content):
    Path("saved.csv").write_text(content, newline="")
    assert "3 added" in cli("import", "saved.csv").out
    assert values(
        sql(
            "select seed, prediction, final_correct, final_margin from readouts order by loop_index"
        )
    ) == [
        (9379166748309299378, "T", True, 1.5e-05),
        (9379166748309299378, "F", False, -1.234),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("F,T,False", "F,T,True", "final_correct is True"),
        (",False,-1.234\n", "", "it has 6 cells"),
        (",1,2,", ",2,2,", "differs from its example's first row"),
        (",1,2,", ",1,1,", "already has prediction"),
        ("b2,1,2,9379166748309299378", ",1,2,9.4E+18", "lost digits"),
    ],
)
def test_a_bad_row_is_rejected_with_its_cause(cli, sql, old, new, cause):
    Path("bad.csv").write_text(CLEAN.replace(old, new))
    assert "1 added, 0 already present, 1 rejected" in cli("import", "bad.csv").out
    assert cause in sql("from rejects")[0]["reason"]
    assert sql("from runs")[0]["status"] == "failed"


def test_loops_that_count_from_zero_are_refused(cli):
    Path("zero.csv").write_text(CLEAN.replace(",1,1,", ",1,0,").replace(",1,2,", ",1,1,"))
    assert "count from 1" in cli("import", "zero.csv").error


def test_conditions_pair_with_their_namesakes(cli, sql):
    def run(conditions):
        rows = [("e", 1, 1, answer, "T", "T", 0, name) for name, answer in conditions.items()]
        cli("import", write_trajectories(rows, header=f"{HEADER},condition"))
        return sql("select run_id_of('latest') as id")[0]["id"]

    first = run({"a": "T", "b": "F"})
    query = f"select first_condition, prediction_flips from compare_sweeps('{first}', 'latest')"
    run({"a": "F", "b": "F"})
    assert sorted(values(sql(query))) == [("a", 1), ("b", 0)]
    run({"a": "T"})
    assert "cannot be paired" in cli("sql", query).error


def test_replays_stay_apart_and_check_their_arguments(story, sql, cli):
    story()
    both = " union all ".join(
        f"from replay_stops(policy := 'margin', threshold := {n})" for n in (1, 4)
    )
    rows = sql(f"with d as ({both}) select policy, examples from summarise_stops('d') order by all")
    assert values(rows) == [("margin at 1", 2), ("margin at 4", 2)]
    for arguments in (
        "'stability', k := 0",
        "'stability', threshold := 3",
        "'margin'",
        "'luck'",
        "'learned', 0.5",
    ):
        assert "Invalid Input" in cli("sql", f"from replay_stops({arguments})").error
    assert "choose requested_depth" in cli("sql", "from replay_stops('luck', 0.5)").error
    assert "a probability" in cli("sql", "from replay_stops('learned', 50, head := range(6))").error


def assert_published(rows, path, keys, renamed=()):
    """Every cell of a published CSV file equals the view's column of the same name."""
    with path.open(newline="") as file:
        published = list(csv.DictReader(file))
    ours = {tuple(str(row[dict(renamed).get(key, key)]) for key in keys): row for row in rows}
    for expected in published:
        found = ours[tuple(expected[key] for key in keys)]
        for column, cell in expected.items():
            value = found[dict(renamed).get(column, column)]
            if isinstance(value, float):
                assert value == pytest.approx(float(cell), rel=1e-6), column
            else:
                assert ("" if value is None else str(value)) == cell, column
    assert published


@pytest.mark.parametrize("name", ["sweep-test3", "sweep-first8", "paired-first1"])
def test_examples_equal_the_published_ones(cli, sql, outside_data, name):
    folder = outside_data("loop") / name
    assert "0 rejected" in cli("import", folder).out
    assert_published(sql("from example_outcomes"), folder / "examples.csv", ["example_id"])


def test_a_sweeps_matrix_and_summary_equal_the_published_ones(cli, sql, outside_data):
    folder = outside_data("loop") / "sweep-test3"
    cli("import", folder)
    matrix = folder / "depth_by_loop.csv"
    assert_published(
        sql("from accuracy_heatmap"), matrix, ["task_depth", "loop"], {"loop": "loop_index"}
    )
    summary = json.loads((folder / "summary.json").read_text())
    overall = summary | summary["diagnostics"]["overall"]
    pairs = [(sql("from sweep_summary")[0], overall)]
    for row in sql("from depth_summary"):
        depth = str(row["task_depth"])
        assert row["steps_beyond_training"] == row["task_depth"] - 4
        pairs.append((row, summary["by_depth"][depth] | summary["diagnostics"]["by_depth"][depth]))
    query = "select loop_index, intermediate_examples count, intermediate_loss loss, "
    query += "intermediate_accuracy accuracy"
    pairs += [
        (r, summary["per_loop"][str(r["loop_index"])])
        for r in sql(f"{query} from accuracy_by_loop where count > 0")
    ]
    for ours, theirs in pairs:
        shared = ours.keys() & theirs.keys()
        assert len(shared) >= 3
        assert {k: ours[k] for k in shared} == pytest.approx(
            {k: theirs[k] for k in shared}, rel=1e-6
        )


def test_stopping_equals_the_published_decisions_and_summary(cli, sql, outside_data):
    folder = outside_data("loop") / "stopped-cyclic16"
    cli("import", folder)
    decisions = sql("select *, if(cap_fallback, 'cap', 'head') as stop_reason from stop_decisions")
    assert_published(decisions, folder / "decisions.csv", ["example_id"])
    summary = json.loads((folder / "summary.json").read_text())
    (ours,), theirs = sql("from stop_summary"), summary | summary["completion"]
    figures = ours.keys() - {"run_id", "run_status", "model_id", "condition", "policy"}
    assert {k: ours[k] for k in figures} == pytest.approx({k: theirs[k] for k in figures})
    for row in sql("with d as (from stop_decisions) from summarise_stops('d', by_depth := true)"):
        assert row.items() >= summary["by_depth"][str(row["task_depth"])].items()
    assert sql("from sweep_summary")[0]["final_accuracy"] == summary["accuracy"]
    assert (
        sql("from sweep_summary")[0]["trajectory_accuracy"]
        == summary["complete_trajectory_accuracy"]
    )


def test_paired_steps_equal_the_published_agreement(cli, sql, outside_data):
    folder = outside_data("loop") / "paired-first1"
    with (folder / "examples-first-table.csv").open() as file:
        rows = [
            (
                e["example_id"],
                e["task_depth"],
                n,
                answer,
                "".join(e["targets"].split()[n - 1 : n]),
                e["targets"][-1],
                "",
            )
            for e in csv.DictReader(file)
            for n, answer in enumerate(e["predictions"].split(), start=1)
        ]
    cli("import", write_trajectories(rows))
    with (folder / "pairs.csv").open() as file:
        published = list(csv.DictReader(file))
    ours = sql("from paired_steps order by requested_depth")
    key = "common_prefix_prediction_agreement"
    assert [row[key] for row in ours] == pytest.approx([float(row[key]) for row in published])
    cli("import", folder, "--warehouse", "one")
    (row,) = sql("from paired_steps", "--warehouse", "one")
    assert {name: str(row[name]) for name in published[0]} == published[0]


def test_published_predictions_import(cli, sql, outside_data):
    assert "4 added" in cli("import", outside_data("loop") / "final-answer").out
    rows = sql("from readouts order by loop_index")
    assert [(r["loop_index"], r["query"].count("\n")) for r in rows] == [
        (n, 3) for n in (1, 2, 3, 4)
    ]
    assert rows[1]["seed"] == 9379166748309299378
    assert len(sql("from single_answer_accuracy")) == 4


@pytest.mark.parametrize(("step", "judged"), [(None, False), (True, True)])
def test_a_plain_question_is_judged_at_its_last_loop_and_a_step_at_its_own(sql, step, judged):
    events = [
        loop_event(pts.ReadoutEvent, f"e{n}", loop_index=n, final_correct=n < 3).model_copy(
            update={"task_depth": 1, "intermediate_correct": step if n == 1 else None}
        )
        for n in (1, 2, 3)
    ]
    store("warehouse", "r", events)
    assert sql("select accuracy from scored_examples") == [{"accuracy": judged}]
    assert sql("select final_accuracy from sweep_summary") == [{"final_accuracy": judged}]
