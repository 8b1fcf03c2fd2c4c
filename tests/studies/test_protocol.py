import contextlib
import json
import random
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from pts.runners.studies import folder, freezing, stages, training
from pts.runners.studies.heads import MemoryHead
from pts.runners.studies.macs import count_macs
from pts.runners.studies.models import Model, Prompt, Texts
from pts.runners.studies.plan import SHIPPED, Condition, read_plan
from pts.store.comparison import compare_run
from pts.store.runs import list_runs
from pts.store.warehouse import Warehouse
from tests import toys
from tests.every_kind import command
from tests.reports.browser import chromium, opened, visit
from tests.reports.warehouses import data_of, records_of, store_run
from tests.samples import read_jsonl, write_jsonl

RECIPE = {"epochs": 30, "batch_size": 32, "learning_rate": 0.01, "weight_decay": 0}
PLAN = {
    "name": "lamp",
    "parts": {
        name: {"source": "lamps.jsonl", "worlds": count}
        for name, count in (("train", 30), ("dev_in", 10), ("dev_shift", 20))
    },
    "checks": {"questions": 8},
    "encoder": {"model": "encoder", "inputs": "sentences", "max_tokens": 200},
    "conditions": {
        "blind": {"head": "question", "width": 16},
        "reader": {"head": "attention", "reads": 2, "width": 16},
    },
    "candidates": ["reader"],
    "controls": ["blind"],
    "seeds": [1, 2],
    "training": RECIPE,
    "continuation": {
        "min_shift_accuracy_gain": 0.25,
        "min_paired_seed_wins": 2,
        "min_world_bootstrap_lower_bound": 0,
        "max_shift_nll_increase": 0,
    },
}
RUN = ["study", "run", "plan.yaml", "--output", "study", "--format", "json"]


def write_inputs(**changes):
    """One sentence of each world decides its two questions, whose words tell nothing."""
    chance, worlds = random.Random(0), []
    for n in range(60):
        is_lit = chance.random() < 0.5
        context = f"Room {n} here. {'Bright lamp shines.' if is_lit else 'Total darkness.'}"
        asked = [("It is lit.", is_lit), ("It is not lit.", not is_lit)]
        questions = [{"text": text, "label": label, "depth": 1} for text, label in asked]
        worlds.append({"id": f"w{n}", "context": context, "questions": questions})
    write_jsonl("lamps.jsonl", worlds)
    toys.save_encoder("encoder", ["It is not lit. Bright lamp shines. Total darkness."])
    Path("plan.yaml").write_text(yaml.safe_dump(PLAN | changes, sort_keys=False))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("study")
    with contextlib.chdir(path):
        write_inputs()
        return path, json.loads(command(*RUN))


@pytest.fixture
def report(finished):
    for name in ("study", "warehouse"):
        shutil.copytree(finished[0] / name, name)
    return finished[1]


def test_the_explorer_gives_the_same_verdict_from_the_warehouse_alone(cli, report):
    shutil.rmtree("study")
    assert cli("report", "latest").code == 0
    (study,) = data_of()["studies"]
    exhibits = {exhibit["name"]: records_of(exhibit) for exhibit in study["exhibits"]}
    assert (study["warnings"], exhibits["criteria"]) == (report["warnings"], report["criteria"])
    columns = ("condition", "seed", "split", "accuracy")
    assert {tuple(row[c] for c in columns) for row in exhibits["seeds"]} == {
        tuple(fit[c] for c in columns) for fit in report["fits"]
    }
    roles = {row["condition"]: row["role"] for row in exhibits["seeds"]}
    assert (roles["reader"], roles["blind"], roles["not_rule"]) == (
        "candidate",
        "control",
        "shortcut",
    )
    with chromium() as browser, opened(browser, "report.html") as page:
        assert visit(page, "Studies").inner_text("#verdict").startswith("Eligible for confirmation")
        assert "reader met every criterion" in page.inner_text("#reasons")
        dots = page.locator("[data-exhibit=seeds] .role-mark.mark-symbol path")
        assert dots.count() == len(report["fits"])


def test_the_explorer_withholds_or_qualifies_a_doubtful_verdict(cli, report, monkeypatch):
    monkeypatch.setattr(folder, "code_hashes", dict)
    cli("report")
    assert "not the frozen verdict" in data_of()["studies"][0]["warnings"][-1]
    first = list_runs(Warehouse())[0]
    store_run("again", [], kind="fit", seed=first["seed"], settings=first["settings"])
    cli("report")
    (study,) = data_of()["studies"]
    assert study["verdict"] == "No verdict" and "fitted 2 times" in study["warnings"][0]


def test_the_published_heads_have_the_published_sizes_and_costs():
    plan, found = read_plan(SHIPPED["rule-memory"]), {}
    prompts = [Prompt(" ".join(f"Fact {n}." for n in range(25)), "True?")]
    texts = Texts(prompts, plan.encoder)
    for name, condition in plan.conditions.items():
        model, rows = Model(condition, texts, torch.randn(26, 384), 17), texts.rows(prompts)
        active = training.train(model, rows, torch.tensor([1]), plan.training, 17, lambda: None)
        found[name] = (active, model.head_macs(rows))
    assert list(found.values()) == [
        *((99_074, 98_560), (165_122, 1_343_744), (214_658, 2_578_944)),
        *((214_658, 2_624_512), (214_658, 2_692_864), (214_658, 2_624_512)),
    ]
    assert round(found["recurrent_3"][1] / found["question_only"][1], 2) == 26.63


@pytest.mark.parametrize("coverage", [False, True])
def test_reads_follow_the_formula_and_ignore_padding(coverage):
    torch.manual_seed(0)
    head = MemoryHead(6, Condition(head="attention", reads=3, coverage=coverage, width=4))
    question, memory = torch.randn(6), torch.randn(5, 6)
    query = state = head.query(question)
    covered, expected = torch.zeros(3), []
    for _ in range(3):
        weights = (head.key(memory[:3]) @ state / 2 - coverage * covered).softmax(0)
        covered = covered + weights
        state = head.norm(state + head.update(weights @ head.value(memory[:3])))
        expected.append(head.classifier(torch.cat([query, state, query * state])))
    found = head(question[None], memory[None], torch.arange(5)[None] < 3, True)
    assert torch.allclose(found[:, 0], torch.stack(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "inputs", "macs"),
    [
        (nn.LSTM(32, 16), 1, 10 * 4 * 16 * (32 + 16)),
        (nn.Bilinear(32, 32, 8), 2, 10 * 32 * 32 * 8),
        (lambda x: x[0] @ x[0, 0], 1, 10 * 32),
        (
            nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(),
            1,
            10 * 32 * (4 * 32 + 2 * 64 + 2 * 10),
        ),
    ],
)
def test_fused_kernels_are_counted(layer, inputs, macs):
    assert count_macs(lambda: layer(*[torch.ones(1, 10, 32)] * inputs)) == macs
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_plan_is_valid(cli, name):
    Path("mine.yaml").write_text(cli("study", "plan", name).out)
    assert read_plan(Path("mine.yaml")).name == name


def test_a_head_that_reads_the_deciding_sentence_is_eligible(report, cli, sql):
    assert (report["verdict"], report["control"]) == ("eligible_for_confirmation", "blind")
    shift = {row["condition"]: row for row in report["means"] if row["split"] == "dev_shift"}
    assert {name: (row["accuracy"], row["post_hoc"]) for name, row in shift.items()} == {
        "blind": (pytest.approx(0.5, abs=0.2), False),
        "reader": (1, False),
        "not_rule": (pytest.approx(0.5, abs=0.2), True),
        "not_fitted": (pytest.approx(0.5, abs=0.2), True),
    }
    assert report["criteria"][0]["value"] == pytest.approx(1 - shift["blind"]["accuracy"])
    assert shift["not_rule"]["four_group_accuracy"] == shift["blind"]["four_group_accuracy"] == 0.5
    blind = report["checks"][0]
    assert [blind[key] for key in ("change_rate", "both_right_rate", "hold_rate")] == [0, 0, 1]
    again = cli("study", "report", "study", "--compare", "not_rule,blind", "--format", "json").json
    assert again["criteria"] == report["criteria"]
    marks = {
        (c["first_condition"], c["second_condition"]): c["post_hoc"] for c in again["comparisons"]
    }
    assert (marks["blind", "reader"], marks["not_rule", "blind"]) == (False, True)
    assert "not_rule (post hoc)" in cli("study", "report", "study").out


def test_each_read_is_a_readout_that_the_looped_views_serve(report, cli, sql):
    fits = "run_id in (select run_id from study_fits)"
    assert sql(f"""
        select condition, list(distinct loop_index order by loop_index) as reads
        from accuracy_heatmap where {fits} and condition !~ 'not_.*' group by 1 order by 1""") == [
        {"condition": "blind", "reads": [1]},
        {"condition": "reader", "reads": [1, 2]},
    ]
    for view in ("repair_damage", "survival"):
        assert sql(f"from {view} where {fits} and condition = 'reader'")
    reader = sql(f"from sweep_summary where {fits} and condition = 'reader'")
    assert [row["final_accuracy"] for row in reader] == [1, 1]
    assert cli("verify").code == 0
    for run in list_runs(Warehouse())[4:10]:
        assert cli("replay", run["run_id"], "--dataset", "study").out == "exact\n"


def test_parts_share_no_world(report):
    parts = [read_jsonl(f"study/parts/{name}.jsonl") for name in PLAN["parts"]]
    assert len({world["context"] for part in parts for world in part}) == 60


@pytest.mark.parametrize(
    "name",
    [
        *("plan.yaml", "parts/dev_shift.jsonl", "features/tensors.safetensors"),
        *("fits/reader-2/tensors.safetensors", "frozen.json", "fits/blind-1/record.json"),
    ],
)
def test_an_edit_within_the_study_is_refused_by_name(report, cli, name):
    file = Path("study", name)
    file.write_bytes(file.read_bytes().replace(b"1", b"2", 1))
    for stage in ("train", "report"):
        assert f"study/{name} has " in cli("study", stage, "study").error


def test_an_edited_original_or_edited_code_is_refused_by_name(cli, monkeypatch):
    write_inputs()
    assert cli("study", "freeze", "plan.yaml", "--output", "study").code == 0
    assert "never overwritten" in cli("study", "freeze", "plan.yaml", "--output", "study").error
    assert "pts study prepare" in cli("study", "train", "study").error
    for file in map(Path, ("plan.yaml", "lamps.jsonl", "encoder/config.json")):
        content = file.read_bytes()
        file.write_bytes(content + b"\n")
        assert f"{file} has changed" in cli("study", "prepare", "study").error
        file.write_bytes(content)
    assert "another plan" in cli("study", "run", "rule-memory", "--output", "study").error
    hashes = folder.code_hashes() | {"runners/studies/heads.py": "0"}
    monkeypatch.setattr(folder, "code_hashes", lambda: hashes)
    assert "runners/studies/heads.py has changed" in cli("study", "prepare", "study").error


def test_a_study_frozen_by_each_release_goes_on_to_that_releases_results(cli, monkeypatch):
    """releases.json has each release's code hashes, and what it reported of this very plan."""
    releases = json.loads(Path(__file__).with_name("releases.json").read_text())
    assert releases.keys() == json.loads(folder.SAME_RESULTS.read_text())["releases"].keys()
    write_inputs()
    for name, then in releases.items():
        with monkeypatch.context() as patch:
            patch.setattr(freezing, "code_hashes", then["code"].copy)
            assert cli("study", "freeze", "plan.yaml", "--output", name).code == 0
        now = cli("study", "run", "plan.yaml", "--output", name, "--format", "json").json
        assert now["verdict"] == then["verdict"]
        for table in ("criteria", "means"):
            rows = [{key: row[key] for key in then[table][0]} for row in now[table]]
            assert rows == [pytest.approx(row, abs=1e-3) for row in then[table]]


@pytest.mark.slow
def test_an_interrupted_study_keeps_its_fits_and_ends_the_same(finished, cli, monkeypatch):
    write_inputs()
    fit, fitted = stages.Stages._fit, []

    def fit_or_stop(self, *arguments):
        fitted.append(arguments[:2])
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(self, *arguments)

    monkeypatch.setattr(stages.Stages, "_fit", fit_or_stop)
    assert cli(*RUN).code == 130
    assert "lacks 4 of 6, such as reader, seed 1" in cli("study", "report", "study").error
    assert cli(*RUN).json["criteria"] == finished[1]["criteria"]
    assert fitted[2:] == [("reader", 1), ("reader", 1), ("reader", 2)]
    whole = Warehouse(finished[0] / "warehouse")
    for run in list_runs(whole):
        assert compare_run(whole, Warehouse(), run["run_id"]).difference is None


@pytest.mark.slow
def test_development_labels_ids_and_depths_never_reach_a_model(finished, cli, sql):
    write_inputs()
    trained = {world["id"] for world in read_jsonl(finished[0] / "study/parts/train.jsonl")}
    worlds = read_jsonl("lamps.jsonl")
    for world in worlds:
        for n, question in enumerate(world["questions"]):
            question |= {"id": f"{world['id']}/{n}", "depth": 7, "strategy": "proof"}
            question["label"] ^= world["id"] not in trained
    write_jsonl("lamps.jsonl", worlds)
    assert cli(*RUN).json["verdict"] == "stop_before_confirmation"
    query = """
        select model_id, cluster_id, query, loop_index, prediction, predicted_margin
        from readouts order by all"""
    assert sql(query) == sql(query, "--warehouse", finished[0] / "warehouse")


def test_the_verdict_is_against_the_strongest_control_and_a_head_may_be_ones_own(cli):
    Path("head_scale.py").write_text("SCALE = 20")
    Path("mine.py").write_text("""
import torch
from head_scale import SCALE
class Head(torch.nn.Linear):
    def forward(self, question, memory, mask):
        return super().forward((question[:, :, None] * memory[:, -1:]).flatten(1))[None] * SCALE
def build(features):
    return Head(features**2, 2)
""")
    conditions = PLAN["conditions"] | {"mine": {"head": "mine.py:build"}}
    write_inputs(conditions=conditions, controls=["blind", "mine", "not_rule"], seeds=[1])
    result = cli(*RUN)
    assert (result.json["verdict"], result.json["control"]) == ("stop_before_confirmation", "mine")
    failed = [row["criterion"] for row in result.json["criteria"] if not row["met"]]
    assert failed == [name for name in PLAN["continuation"] if name.startswith("min_")]
    assert "no candidate can meet min_paired_seed_wins 2: the plan has 1 seeds" in result.err
    assert "max_shift_nll_increase 0 if not_rule is the strongest" in result.err
    Path("head_scale.py").write_text("SCALE = -20")
    assert "head_scale.py has changed" in cli(*RUN).error


def test_freezing_warns_of_limits_and_depths_that_cannot_be_meant(cli):
    write_inputs(
        parts=PLAN["parts"] | {"dev_shift": {"source": "lamps.jsonl", "depths": [1, 6]}},
        controls=["not_rule"],
        continuation={"min_shift_accuracy_gain": 0.9, "max_in_accuracy_loss": 1},
    )
    said = cli("study", "freeze", "plan.yaml", "--output", "study").err
    assert "min_shift_accuracy_gain 0.9: not_rule already scores" in said
    assert "every candidate meets max_in_accuracy_loss 1" in said
    assert "dev_shift has no question of depth 6." in said


@pytest.mark.slow
def test_fine_tuning_trains_the_encoder_and_the_frozen_one_does_not(cli):
    encoder = PLAN["encoder"] | {"inputs": "pairs"}
    tuned = {"head": "linear", "fine_tuning": RECIPE | {"learning_rate": 0.003, "epochs": 60}}
    conditions = {"blind": {"head": "linear"}, "reader": tuned}
    write_inputs(encoder=encoder, conditions=conditions, seeds=[1])
    frozen, fine_tuned = (row for row in cli(*RUN).json["means"][4:6])
    weights = torch.nn.ModuleList(
        [Texts([], read_plan(Path("plan.yaml")).encoder).load_encoder().module]
    )
    unpooled = sum(p.numel() for name, p in weights.named_parameters() if "pooler" not in name)
    assert (frozen["active_parameters"], fine_tuned["active_parameters"]) == (66, 66 + unpooled)
    assert fine_tuned["accuracy"] == 1
    assert fine_tuned["nll"] < frozen["nll"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"encoder": PLAN["encoder"] | {"max_tokens": 4}}, "Nothing is ever cut"),
        ({"controls": ["reader"]}, "cannot be a candidate"),
        ({"controls": ["blnd"]}, "'blnd' is not one of"),
        ({"seed": 1}, "there is no option seed"),
        ({"parts": PLAN["parts"] | {"more": {"source": "lamps.jsonl"}}}, "hold every world"),
        ({"parts": PLAN["parts"] | {"train": {"source": "absent.jsonl"}}}, "--data"),
    ],
)
def test_a_bad_plan_freezes_nothing(cli, changes, words):
    write_inputs(**changes)
    assert words in cli(*RUN).error
    assert sorted(path.name for path in Path().iterdir()) == ["encoder", "lamps.jsonl", "plan.yaml"]


def test_a_repeated_key_is_refused(cli):
    Path("plan.yaml").write_text("seeds: [1]\nseeds: [2]\n")
    assert "line 2 repeats the key seeds" in cli(*RUN).error


def test_freezing_the_real_plan_warns_of_its_cost_limit(cli, outside_data):
    data = outside_data("ruletaker")
    result = cli("study", "freeze", "rule-memory-dev", "--data", data, "--output", "study")
    assert "if question_only is the strongest control: the least ratio is 26.63" in result.err
    assert result.err.count("Warning") == 1
