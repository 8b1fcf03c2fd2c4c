import json
import random
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from pts.runners.checkpoints.snapshot import status
from tests import toys
from tests.samples import read_jsonl, write_jsonl

AT_ONCE = ["--settle", 0, "--min-free-gb", 0]


@pytest.fixture
def live(markov_folder, markov_flags):
    return Path(shutil.copytree(markov_folder, "live"))


def sample(cli, model, *flags):
    return cli(
        "sample", "--model", model, "--dataset", "questions.jsonl", *toys.UNTRUNCATED, *flags
    )


def append(file):
    file.write_bytes(file.read_bytes() + b" ")


def test_a_snapshot_holds_only_the_published_files_and_is_the_same_model(cli, sql, live):
    published = {file.name for file in live.iterdir()}
    for name in ("model.safetensors.tmp", ".partial", "optimizer.pt", "train.log"):
        (live / name).write_text("half")
    assert cli("snapshot", live, "kept", *AT_ONCE).json["status"] == "ready"
    assert {file.name for file in Path("kept").iterdir()} == published | {"pts_snapshot.json"}
    assert [sample(cli, model).code for model in ("live", "kept")] == [0, 0]
    assert len(sql("from runs")) == 1


def test_refusals_publish_nothing(cli, live):
    Path("taken").mkdir()
    Path("taken/notes.txt").touch()
    shutil.copytree(live, "tmp-checkpoint-5")
    before = sorted(Path().rglob("*"))
    assert "never overwritten" in cli("snapshot", live, "taken", *AT_ONCE).error
    assert "--min-free-gb" in cli("snapshot", live, "kept", "--min-free-gb", 1e9).error
    assert "temporary name" in cli("snapshot", "tmp-checkpoint-5", "kept", *AT_ONCE).error
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda f: f.write_bytes(f.read_bytes()[:-9])])
def test_an_unfinished_checkpoint_is_incomplete(cli, live, name, harm):
    assert cli("status", live).json["status"] == "ready"
    harm(live / name)
    found = cli("status", live).json
    assert (found["status"], name in found["reason"]) == ("checkpoint_incomplete", True)
    assert "checkpoint_incomplete" in cli("snapshot", live, "kept", *AT_ONCE).error


def test_a_chat_template_that_is_cut_anywhere_is_incomplete(cli, live):
    template = (
        "{% for m in messages %}{% generation %}{{ m.content | tojson }}{% endgeneration %}"
        "{% if loop.last %}{% break %}{% endif %}{% endfor %}"
    )
    for length in range(len(template) + 1):
        (live / "chat_template.jinja").write_text(template[:length])
        assert (status(live)["status"] == "ready") is (length == len(template)), length
    (live / "chat_template.jinja").write_text(template[:-9])
    assert "chat_template.jinja" in cli("status", live).json["reason"]


@pytest.mark.parametrize(
    ("name", "part"), [("model.safetensors", "weights"), ("tokenizer.json", "tokenizer")]
)
def test_loading_checks_the_recorded_files(cli, live, name, part):
    cli("snapshot", live, "kept", *AT_ONCE)
    append(Path("kept", name))
    assert f"recorded other {part}: {name} has changed" in sample(cli, "kept").error
    assert cli("status", "kept").json["status"] == "checkpoint_changed"


def test_loading_checks_the_recorded_data_and_split(cli, live):
    cli("snapshot", live, "kept", "--dataset", "questions.jsonl", *AT_ONCE)
    assert sample(cli, "kept").code == 0
    assert "its split is train" in sample(cli, "kept", "--split", "test").error
    write_jsonl("questions.jsonl", read_jsonl("questions.jsonl")[1:])
    assert "recorded other data" in sample(cli, "kept").error


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, "ready") for name in ("sft-temp-0.7", "gsm8k-part-1", "temp_0.7", "attempt")),
        *((name, "checkpoint_incomplete") for name in ("a.tmp", "a.tmp41", "tmp-a", "a_temp")),
    ],
)
def test_temporary_names_are_told_from_others_also_behind_a_link(cli, live, name, status):
    Path("latest").symlink_to(live.rename(name))
    assert [cli("status", path).json["status"] for path in (name, "latest")] == [status] * 2


def test_the_recorded_data_binds_copies_and_the_weights_within(cli, live):
    cli("snapshot", live, "kept", "--dataset", "questions.jsonl", *AT_ONCE)
    cli("snapshot", "kept", "again", *AT_ONCE)
    append(Path("questions.jsonl"))
    assert "recorded other data" in sample(cli, "again").error
    assert "other data" in sample(cli, "kept/model.safetensors", "--base-model", live).error


def test_a_tokenizer_with_other_rules_is_another_model(cli, live):
    sample(cli, live)
    tokenizer = live / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("WhitespaceSplit", "Whitespace"))
    assert "the model live has changed" in cli("replay").error


def test_the_mask_buffers_of_an_older_file_are_not_extra(cli, markov_flags):
    model = toys.random_model("gpt2")
    weights = model.module.state_dict() | {"transformer.h.0.attn.bias": torch.ones(4, 4)}
    torch.save(weights, "old.pt")
    assert sample(cli, "old.pt", "--base-model", toys.save(model, "base")).code == 0


def weights_that_always_say_8():
    chain = toys.CHAIN | {"Hence": {"8": 1.0}, "Thus": {"8": 1.0}}
    return toys.markov_model(chain).module.state_dict()


def test_a_weights_file_loads_onto_its_base(cli, sql, live):
    weights = {f"module.{name}": tensor for name, tensor in weights_that_always_say_8().items()}
    torch.save({"model": weights, "step": 4}, "best.pt")
    assert "--base-model" in sample(cli, "best.pt").error
    cli("snapshot", "best.pt", "kept.pt", "--base-model", live, *AT_ONCE)
    assert sample(cli, "kept.pt").code == 0
    assert sql("select correct, samples from bank_summary") == [{"correct": 12, "samples": 12}]
    tokenizer = live / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("ponder", "wonder"))
    assert "recorded other tokenizer" in sample(cli, "kept.pt").error


def test_missing_and_extra_tensors_are_named(cli, live):
    weights = weights_that_always_say_8()
    weights["spare"] = weights.pop("model.norm.weight")
    torch.save(weights, "best.pt")
    error = sample(cli, "best.pt", "--base-model", live).error
    assert "1 missing, such as model.norm.weight; 1 extra, such as spare" in error


def save_step(folder, step, *, in_place):
    """Two shards and a config, each of which says which step wrote it."""
    shards = {f"w{n}": f"model-{n}.safetensors" for n in range(2)}
    contents = {
        file: safetensors.numpy.save({name: np.full(100_000, step)})
        for name, file in shards.items()
    }
    index = {"weight_map": shards, "step": step}
    for name in ("model.safetensors.index.json", "config.json", "tokenizer.json"):
        contents[name] = json.dumps(index).encode()
    for name, content in contents.items():
        written = folder / (name if in_place else f"{name}.tmp")
        written.write_bytes(content)
        written.replace(folder / name)


@pytest.mark.parametrize("in_place", [True, False])
def test_a_snapshot_under_a_live_writer_is_whole_or_refused(cli, in_place):
    live, stop, chance = Path("live").absolute(), threading.Event(), random.Random(0)
    live.mkdir()
    save_step(live, 0, in_place=in_place)
    pauses = [0.0]

    def train():
        for step in range(1, 10**6):
            save_step(live, step, in_place=in_place)
            if stop.wait(chance.choice(pauses)):
                return

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        flags = ["--settle", 0.5, "--min-free-gb", 0]
        refusal = cli("snapshot", live, "busy", *flags).error
        assert "changed during each" in refusal or "checkpoint_incomplete" in refusal
        pauses += [0.05, 1.0]
        for number in range(5):
            time.sleep(chance.uniform(0, 0.3))
            cli("snapshot", live, f"kept{number}", *flags)
    finally:
        stop.set()
        trainer.join()
    assert cli("snapshot", live, "kept-last", *AT_ONCE).code == 0
    assert {path.name[:4] for path in Path().iterdir()} == {"live", "kept"}
    for kept in Path().glob("kept*"):
        steps = {json.loads((kept / "config.json").read_text())["step"]}
        for n in range(2):
            steps |= set(safetensors.numpy.load_file(kept / f"model-{n}.safetensors")[f"w{n}"])
        assert len(steps) == 1
        assert cli("status", kept).json["status"] == "ready"
