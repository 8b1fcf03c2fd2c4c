import hashlib
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pts
from pts.ingest.pointer import Pointer, cyclic_pointer, non_repeating_pointer
from pts.ingest.tasks import read_tasks
from tests.samples import read_jsonl, write_jsonl

SMALL = ["--train-rows", 4, "--test-rows", 16]


@pytest.mark.parametrize(
    ("flags", "hashes"),
    [
        ([17], {"test": "a0d70ada0374b3e0b84af5c65c8b14f6f745b04add7c5fe2fab14e76e5ecfac5"}),
        (
            [61, "--cyclic"],
            {
                "validation": "5ab3c4ad9dbd0390af9e2597b8dbebbf777543668207e2a93b3b08da12605c4c",
                "depth_test": "d7161f0b19dfbf0b48576b69a2486fecceefd900594afca8a97b032b8bf8279e",
            },
        ),
    ],
)
def test_the_generator_reproduces_the_published_files(cli, flags, hashes):
    assert cli("tasks", "pointer", "--output", "t", "--train-rows", 9, "--seed", *flags).code == 0
    for name, expected in hashes.items():
        assert hashlib.sha256(Path(f"t/{name}.jsonl").read_bytes()).hexdigest() == expected
    assert len(read_tasks("t/train.jsonl")) == 9


@given(st.integers(), st.integers(1, 25), st.booleans())
def test_a_terminal_task_keeps_its_path_and_then_stays_or_is_refused(seed, steps, cyclic):
    pointer = (cyclic_pointer if cyclic else non_repeating_pointer)(random.Random(seed), steps)
    assert Pointer.parse(pointer.prompt) == pointer
    path = [pointer.start, *pointer.states()]
    if set(path[path.index(path[-1]) :]) != {path[-1]}:
        assert cyclic
        with pytest.raises(pts.PtsError, match="would change it"):
            pointer.absorbing()
    else:
        assert pointer.absorbing().states(steps + 3) == path[1:] + [path[-1]] * 3


def test_only_a_transformed_task_is_settled(cli):
    cli("tasks", "pointer", "--seed", 1, "--output", ".", *SMALL)
    cli("tasks", "terminal", "--input", "test.jsonl", "--output", "terminal.jsonl")
    plain, terminal = read_tasks("test.jsonl"), read_tasks("terminal.jsonl")
    assert terminal == read_tasks("test.jsonl", terminal=True)
    for before, after in zip(plain, terminal, strict=True):
        assert (before.settled_from_loop, after.settled_from_loop) == (None, before.task_depth)
        assert (before.example_id, before.step_targets) == (after.example_id, after.step_targets)


def test_a_step_variant_equals_the_published_one(cli, outside_data):
    folder = outside_data("loop") / "tasks"
    source = folder / "v2-seed61-validation-line588.jsonl"
    cli("tasks", "steps", "--input", source, "--steps", 1, 2, "--output", "v.jsonl")
    assert read_jsonl("v.jsonl")[0] == read_jsonl(folder / "v2-native-first1.jsonl")[0]
    assert (
        "line 1: its path visits G"
        in cli("tasks", "terminal", "--input", source, "--dry-run").error
    )


def test_a_table_that_is_asked_at_several_depths_gives_its_variants_once(cli):
    sizes = ["--train-rows", 1, "--test-rows", 6, "--depths", "1-3"]
    cli("tasks", "pointer", "--seed", 61, "--cyclic", "--output", "cyclic", *sizes)
    steps = ["tasks", "steps", "--steps", "4-5", "--output", "v.jsonl", "--input"]
    assert "name one" in cli(*steps, "cyclic").error
    cli(*steps, "cyclic/test.jsonl")
    prompts = [record["prompt"] for record in read_jsonl("v.jsonl")]
    assert len(prompts) == len(set(prompts)) == 4


def test_a_dry_run_or_a_bad_depth_writes_nothing(cli):
    assert (
        "Steps: 2" in cli("tasks", "pointer", "--seed", 1, "--output", "t", "--dry-run", *SMALL).out
    )
    assert (
        "--cyclic"
        in cli("tasks", "pointer", "--seed", 1, "--output", "t", "--deep-depths", "9-26").error
    )
    assert not list(Path().iterdir())


def test_a_users_own_tasks():
    fixed = {"prompt": "p", "answers": ["T", "F"], "final_target": "F"}
    stepped = {"Prompt": "p", "allowed_answers": [1, 2], "step_targets": [1, 2]}
    never = fixed | {"settled_from_loop": None}
    first, second, third = read_tasks(write_jsonl("t.jsonl", [fixed, stepped, never]))
    assert third.settled_from_loop is None
    assert (first.task_depth, first.settled_from_loop) == (1, 1)
    assert (second.task_depth, second.settled_from_loop, second.final_target) == (2, None, "2")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"final_target": "X"}, "not among its answers"),
        ({"step_targets": ["F", "T"]}, "end on final_target"),
        ({"answers": None}, "answers is missing"),
        ({"step_target": ["F"]}, "is that step_targets"),
        ({"depth": 3}, "is that task_depth"),
        ({"example_id": "0"}, "two tasks"),
        (
            non_repeating_pointer(random.Random(0), 2).fields() | {"final_state": "?"},
            "does not agree",
        ),
    ],
)
def test_a_bad_task_is_named(change, cause):
    good = {"prompt": "p", "answers": ["T", "F"], "final_target": "F"}
    with pytest.raises(pts.PtsError, match=cause):
        read_tasks(write_jsonl("t.jsonl", [good, good | change]))


def test_tasks_never_replace_other_tasks(cli):
    command = ["tasks", "pointer", "--output", ".", *SMALL, "--seed"]
    first, written = cli(*command, 1).out, Path("train.jsonl").read_bytes()
    assert cli(*command, 1).out == first
    assert "never overwritten" in cli(*command, 2).error
    assert Path("train.jsonl").read_bytes() == written
    terminal = ["tasks", "terminal", "--input", "test.jsonl", "--output"]
    assert "would hold JSONL" in cli(*terminal, "t.parquet").error


def test_a_folder_with_one_file_of_another_set_gets_no_file(cli):
    Path("depth_test.jsonl").write_text("mine\n")
    error = cli("tasks", "pointer", "--output", ".", *SMALL, "--seed", 1).error
    assert "depth_test.jsonl holds something else" in error
    assert {p.name: p.read_text() for p in Path().glob("*.jsonl")} == {"depth_test.jsonl": "mine\n"}
