import json
from pathlib import Path

import pytest

SENTENCES = ["Plan it.", "So 2 + 2 = 4.", "Check it.", "Sure.", "It is 4."]
# For each sentence: the outcomes of the rollouts from before it, its counterfactual importance,
# and the share of those rollouts that said something else.
MEASURES = [
    ([True, False, False, False], -0.5, 0.5),
    ([True, True, True, False, None], 0.0, 0.0),
    ([True, True], 0.0, 0.5),
    ([True, True], 0.25, 0.5),
    ([True, False], 0.0, 0.5),
]


def write_problem(kind="correct_base_solution", number=7):
    folder = Path(f"rollouts/some-model/temperature_0.6_top_p_0.95/{kind}/problem_{number}")
    files = {
        "problem.json": {"problem": "What is 2 + 2?", "level": "Level 1", "gt_answer": "4"},
        "base_solution.json": {"prompt": "Solve: <think>\n", "solution": "\n".join(SENTENCES)},
        "chunks_labeled.json": [],
    }
    for index, (outcomes, importance, different) in enumerate(MEASURES):
        answered = [outcome for outcome in outcomes if outcome is not None]
        files[f"chunk_{index}/solutions.json"] = [{"error": "timeout"}] + [
            {"answer": "" if outcome is None else "4", "is_correct": bool(outcome)}
            for outcome in outcomes
        ]
        files["chunks_labeled.json"].append(
            {
                "chunk": SENTENCES[index],
                "chunk_idx": index,
                "function_tags": ["plan_generation" if index == 0 else "unknown"],
                "accuracy": sum(answered) / len(answered),
                "counterfactual_importance_accuracy": importance,
                "counterfactual_importance_kl": 0.0,
                "different_trajectories_fraction": different,
            }
        )
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=2))
    return folder


def test_the_sign_is_turned_and_only_a_proven_zero_is_kept(cli, sql):
    write_problem()
    assert "5 added" in cli("import", "rollouts").out
    rows = sql("from thought_anchors order by position")
    assert [
        (r["prob_before"], r["prob_after"], r["prob_delta"], r["is_positive"]) for r in rows
    ] == [
        (0.25, 0.75, 0.5, True),
        (None, 1.0, None, None),
        (1.0, 1.0, 0.0, False),
        (0.75, 0.5, -0.25, False),
        (None, None, None, None),
    ]
    assert (rows[0]["n_after"], rows[0]["model_id"], rows[0]["category"]) == (
        4,
        "some-model",
        "planning",
    )
    assert rows[1]["context"] == "Solve: <think>\nPlan it.\n"
    assert rows[0]["metadata"]["counterfactual_importance_kl"] is None


def test_twin_solutions_stay_apart_and_any_level_of_the_tree_gives_the_same_ids(cli):
    folder = write_problem()
    write_problem("incorrect_base_solution")
    write_problem("correct_base_solution_forced_answer")
    assert "10 added, 0 already present, 0 rejected" in cli("import", "rollouts").out
    assert "0 added, 5 already present" in cli("import", folder).out


def test_without_rollout_files_the_labels_suffice(cli, sql):
    for file in write_problem().glob("chunk_*/solutions.json"):
        file.unlink()
    cli("import", "rollouts")
    rows = sql("select prob_after, prob_delta from thought_anchors order by position")
    assert rows[0] == {"prob_after": 0.75, "prob_delta": 0.5}
    assert rows[2]["prob_delta"] is None


@pytest.mark.parametrize("name", ["chunks_labeled.json", "problem.json"])
def test_an_unfinished_problem_is_rejected_and_the_rest_import(cli, sql, name):
    write_problem()
    (write_problem(number=8) / name).unlink()
    assert "5 added, 0 already present, 1 rejected" in cli("import", "rollouts").out
    assert name in sql("from rejects")[0]["reason"]
