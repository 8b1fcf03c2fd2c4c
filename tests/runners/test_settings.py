"""Each setting of each job is changed in turn, and the run's id follows its declaration."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from pts.replay import Overrides, _values
from pts.runners import jobs
from pts.runners.discovery import subclass_in
from pts.runners.driver import manifest_of
from pts.runners.fields import declaration_of
from pts.runners.job import Job
from pts.runners.lens.files import load_lens, save_lens
from pts.runners.observer import Observer
from pts.store.runs import find_run
from pts.store.warehouse import Warehouse
from tests import every_kind, toys
from tests.samples import write_jsonl

RUNS = (
    "all",
    "sample",
    "pairs",
    "remeasure",
    "probe",
    "attention",
    "discover",
    "intervene",
    "regrade",
    "enrich",
    "audit",
    "link",
    "sweep",
    "baseline",
)
SLOW = ("all", "pairs", "discover", "intervene", "remeasure", "enrich")
JLENS = {"readout_method": "jlens", "jlens_path": "lens"}
STOPPING = {"loops": 4, "batch_size": 1, "stop_policy": "margin", "stop_threshold": 0.5}
GIVEN = {"traces": "traces.jsonl", "dataset": None}
RAY = {"executor": "ray", "workers": 2}
# Where any other value would not do. A pair is what to change first, and then the change itself.
CHANGES = {
    "system_prompt": "Be brief.",
    "max_pairs": 7,
    "search": ({"max_rollouts": None}, "bisect"),
    "loops": 9,
    "outcome": "answer",
    "outcome_name": "eight",
    "max_tokens": 5,
    "max_new_tokens": 15,
    "condition": "other",
    "readout_method": (JLENS, "jlens_cosine"),
    "stop_policy": (STOPPING, "entropy"),
    "stop_threshold": (STOPPING, 0.25),
    "executor": RAY,
    "workers": (RAY, 3),
    "gold_template": "It is {answer}",
    "questions_at_once": 5,
    "batch_size": 5,
    "prompt_template": "Say {question}",
    "oracle": "math",
    "track": ["We"],
    "fractions": [0.3],
    "prompt_increase": "More.",
    "prompt_decrease": "Less.",
}
# Each names something, whose content is in the id.
CONTENTS = {
    "all": {
        "model": "other",
        "dtype": "bf16",
        "dataset": "wide.jsonl",
        "query_key": ({"dataset": "wide.jsonl"}, "again"),
        "answer_key": ({"dataset": "wide.jsonl"}, "topic"),
        "prompt_template": "Say {question}",
        "split": ({"dataset": "splits"}, "test"),
        "oracle": "exact",
        "prompt_format": ({"model": "chat"}, "chat"),
        "sample_size": 1,
        "max_examples": 2,
        "max_rollouts": 999,
        "workspace_layers": "0",
        "workspace_layer_fraction": ({"workspace_layers": None}, (0, 0.3)),
        "jlens_path": (JLENS, "another lens"),
        "template_arg": ({"model": "chat", "prompt_format": "chat"}, ["mood=1"]),
        "traces": (GIVEN, "other traces.jsonl"),
        "response_key": (GIVEN, "draft"),
        "only": (GIVEN, "right"),
        "where": (GIVEN, "id = 1"),
        "pattern": ({"pattern": "7"}, "8"),
        "read": ({"pattern": "7"}, "reply"),
        "judge": ({"judge": "Seven?"}, "Eight?"),
        "judge_model": ({"judge": "Seven?"}, "other"),
    },
    "sample": {
        "gate": ["checks.py:ends_on_it"],
        "diagnostic": ["checks.py:words"],
        "grid": ({"rows_per_condition": 1}, "stratified"),
        "by": [],
        "rows_per_condition": ({"grid": "stratified"}, 1),
    },
    "attention": {"max_traces": 1},
    "looped": {
        "loop_layers": (0, 2),
        "mode": "fixed_prompt",
        "prompt_format": ({"model": "chat"}, "chat"),
        "system_prompt": ({"model": "chat", "prompt_format": "chat"}, "We"),
        "head": (STOPPING | {"stop_policy": "learned", "head": "head 0.json"}, "head 1.json"),
    },
}
OF_A_SERVER = {
    "backend",
    "base_url",
    *("judge_base_url", "judge_backend", "judge_served_model"),
    "served_model",
    "request_timeout",
    "max_retries",
    "truncation_order",
}
"""The tests of servers change these."""
NOT_AT_HAND = {"device", "revision", "config", "base_model", "trace"}
"""They take a GPU, a hub, a weights file or an id. The run's id has what they name."""


@pytest.fixture(scope="module")
def built(tmp_path_factory, every_run):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("kinds")):
        run_ids = every_run()
        toys.save(toys.markov_model(toys.CHAIN | {"We": {"think": 1.0}}), "other")
        shutil.copytree("markov", "chat")
        Path("chat/chat_template.jinja").write_text("We {{ messages[0].content }}{{ mood }}")
        rows = [{"question": "One?", "again": "Two?", "answer": 8, "topic": 7}]
        Path("splits").mkdir()
        for name, own in (
            ("wide", rows),
            ("splits/train", rows),
            ("splits/test", [rows[0] | {"answer": 7}]),
        ):
            write_jsonl(f"{name}.jsonl", own)
        said = [
            {"question": "One?", "answer": 8, "id": n, "response": f"{7 + n}", "draft": "8"}
            for n in (0, 1)
        ]
        write_jsonl("traces.jsonl", said)
        for bias in (0, 1):
            write_jsonl(f"head {bias}.json", [{"weight": [1] * 5, "bias": bias}])
        write_jsonl("other traces.jsonl", [row | {"response": "9"} for row in said])
        write_jsonl("texts.jsonl", [{"text": "We think " * 10}])
        for model, path in (("markov", "lens"), ("planted", "planted lens")):
            fit = ["--model", model, "--calibration-file", "texts.jsonl", "--output-path", path]
            every_kind.command("fit-jlens", *fit)
        lens = load_lens("lens")
        doubled = {layer: 2 * matrix for layer, matrix in lens.matrices.items()}
        save_lens(Path("another lens"), replace(lens, matrices=doubled))
    return folder, run_ids


@pytest.fixture
def stored(built, monkeypatch):
    """Return a stored run's kind of job, its settings, and a function from changes to an id."""
    monkeypatch.chdir(built[0])

    def of(name):
        run = find_run(Warehouse(), built[1][name])
        kind, values = subclass_in(jobs, run["kind"], Job), _values(run, Overrides())

        def id_with(changes):
            job = kind.again(run, values | changes, Warehouse(), Observer())
            job.load()
            return manifest_of(job, ()).run_id

        assert id_with({}) == run["run_id"]
        return kind.settings_type, values, id_with

    return of


def another(field, value):
    if get_origin(field.annotation) is Literal:
        return next(other for other in get_args(field.annotation) if other != value)
    if isinstance(value, bool):
        return not value
    return value * 0.9 + 0.013 if isinstance(value, float) else value + type(value)(1)


def is_changed_by(id_with, name, change):
    first, value = (
        change if isinstance(change, tuple) and isinstance(change[0], dict) else ({}, change)
    )
    return id_with(first) != id_with(first | (value if isinstance(value, dict) else {name: value}))


@pytest.mark.parametrize(
    "run", [pytest.param(run, marks=[pytest.mark.slow] * (run in SLOW)) for run in RUNS]
)
def test_a_setting_changes_the_id_unless_it_is_marked(stored, run):
    settings, values, id_with = stored(run)
    base, changed, expected = id_with({}), set(), set()
    for name, field in settings.model_fields.items():
        mark = declaration_of(field).in_id
        if mark == "content" or name in (*OF_A_SERVER, "run"):
            continue
        change = CHANGES.get(name) or (
            "./markov" if name == "model" else another(field, values[name])
        )
        if (run, name) == ("probe", "readout_method"):
            change = ({"workspace_layers": "2"}, JLENS | {"jlens_path": "planted lens"})
        is_plain = not isinstance(change, tuple | dict)
        if id_with({name: change}) != base if is_plain else is_changed_by(id_with, name, change):
            changed.add(name)
        if mark == "value":
            expected.add(name)
    assert changed == expected


@pytest.mark.slow
def test_a_setting_that_names_something_changes_the_id_with_that(stored):
    marked = set()
    for run in (*RUNS, "looped"):
        settings, _, id_with = stored(run)
        fields = settings.model_fields.items()
        marked |= {name for name, field in fields if declaration_of(field).in_id == "content"}
        changes = CONTENTS.get(run, {})
        assert [name for name in changes if not is_changed_by(id_with, name, changes[name])] == []
    assert marked - OF_A_SERVER - NOT_AT_HAND == set().union(*CONTENTS.values())
