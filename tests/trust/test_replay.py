import hashlib
from pathlib import Path

import pytest
import safetensors.torch

from pts.replay import changes
from pts.runners import rollouts
from pts.runners.backends import local
from pts.schema.tables import TABLES
from pts.store.warehouse import Warehouse
from tests import every_kind
from tests.every_kind import COMMANDS, command


def hashes():
    files = [file for file in Path("warehouse").rglob("*") if file.is_file()]
    return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def test_every_kind_of_run_replays_as_exact_and_changes_nothing(cli, every_run):
    run_ids = every_run()
    assert {segment.table for segment in Warehouse().segments()} == set(TABLES)
    before = hashes()
    assert "runs no model" in cli("replay", run_ids.pop("import")).error
    for name, run_id in run_ids.items():
        result = cli("replay", run_id[:12])
        assert (name, result.code, result.out) == (name, 0, "exact\n"), result.err
        assert "Rows compared: none" not in result.err
    assert hashes() == before
    assert cli("verify").code == 0


@pytest.fixture
def bank():
    every_kind.write_inputs()
    command(*COMMANDS["sample"])


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new, 1))


def nudge_one_weight(folder):
    weights = safetensors.torch.load_file(f"{folder}/model.safetensors")
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    weights[min(weights)].view(-1)[0] += 1e-3
    safetensors.torch.save_file(weights, f"{folder}/model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("kind", "model", "data", "old", "new"),
    [
        ("token", "markov", "questions.jsonl", "Question 0", "Question zero"),
        ("sample", "markov", "questions.jsonl", '"topic": 1', '"topic": 2'),
        ("sweep", "tiny", "test.jsonl", '"test-', '"best-'),
    ],
)
def test_one_changed_row_or_weight_is_refused_by_name(cli, kind, model, data, old, new):
    every_kind.write_inputs()
    command(*COMMANDS[kind])
    Path("kept.jsonl").write_text(Path(data).read_text())
    edit(data, old, new)
    assert f"the dataset {data} has changed" in cli("replay").error
    assert cli("replay", "--dataset", "kept.jsonl").out == "exact\n"
    nudge_one_weight(model)
    assert f"the model {model} has changed" in cli("replay", "--dataset", "kept.jsonl").error


def test_a_moved_model_replays_and_other_changes_are_named(cli, bank, monkeypatch):
    Path("markov").rename("moved")
    assert "cannot load the model markov" in cli("replay").error
    assert cli("replay", "--model", "moved").out == "exact\n"
    assert "the dtype has changed" in cli("replay", "--model", "moved", "--dtype", "bf16").error
    edit("checks.py", "45", "46")
    assert "source of a gate or diagnostic has changed" in cli("replay", "--model", "moved").error
    now = changes.provenance()
    other = now | {"packages": now["packages"] | {"torch": "0.1"}}
    monkeypatch.setattr(changes, "provenance", lambda: other)
    assert "the runtime has changed: torch was" in cli("replay", "--model", "moved").error


def test_a_run_of_another_device_is_refused(cli, monkeypatch):
    every_kind.write_inputs()
    with monkeypatch.context() as patch:
        runtime = local.Local.runtime
        patch.setattr(local.Local, "runtime", lambda *a: runtime(*a) | {"device": "cuda:0"})
        command(*COMMANDS["sample"])
    assert "the device has changed: it was cuda:0" in cli("replay", "--device", "cpu").error


def test_a_sampler_that_draws_otherwise_shows_the_first_difference(cli, bank, monkeypatch):
    derive = rollouts.derive_seed
    monkeypatch.setattr(rollouts, "derive_seed", lambda *parts: derive(*parts, "other"))
    result = cli("replay")
    assert result.code == 1
    assert result.out.startswith("different: samples (question_index 0, sample_index 0): seed was")


def test_an_unfinished_run_is_not_replayed(cli, markov_flags, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(local.LocalSampler, "sample", interrupt)
    assert cli("sample", *markov_flags).code == 130
    assert "repeat its command to finish it" in cli("replay").error
