"""Neither an export nor a comparison puts two models' or graders' numbers together unasked."""

from pathlib import Path

import pytest

import pts
from pts.runners.run_graders import GraderId
from pts.schema.records import Assessment, QuestionRecord
from tests.reports.warehouses import store_run
from tests.samples import latent, legacy_token, read_jsonl, token, write_jsonl

EXPORT = ["export", "--output-path", "o.jsonl", "--format"]
HASHED = {"grader_source_hash": "abc"}


def graded_run(run_id, graders=("math",), model="m", revision="r", **settings):
    records = []
    for index, grader in enumerate(graders):
        place = {"run_id": run_id, "question_index": index}
        question = {"dataset_item_id": str(index), "query": f"q{index}"}
        records += [
            QuestionRecord(
                **place | question, answers=("8",), grader=grader, prompt_length=1, skip_reason=None
            ),
            Assessment(**place, sample_index=0, answer="8", success=True, gates={}, diagnostics={}),
            token(f"{run_id}-{index}", model_id=model, **question),
        ]
    store_run(run_id, records, model_id=model, model_revision=revision, settings=settings)


def test_another_name_version_or_source_is_another_grader():
    others = [
        *(("math", settings) for settings in ({}, {"grader_version": 2})),
        *(("g:f", {"grader_source_hash": source}) for source in ("abc", "def")),
        ("g:lax", HASHED),
        ("exact", {}),
    ]
    assert len({GraderId.under(*other) for other in others}) == len(others)


def test_two_graders_go_together_only_when_asked(cli):
    graded_run("a1")
    graded_run("b2", grader_version=2)
    for command in (["compare", "a1", "b2"], [*EXPORT, "pivotal_tokens"]):
        assert "the graders differ: run a1 has" in cli(*command).error
        assert not Path("o.jsonl").exists()
        assert cli(*command, "--allow-mixed").code == 0
    one, two = read_jsonl("o.jsonl")
    assert (one["run_id"], two["run_id"]) == ("a1", "b2")
    assert (one["grader"], one["grader_version"], two["grader_version"]) == ("math", "1", "2")
    # The file says enough to be refused in turn.
    Path("o.jsonl").rename("mixed.jsonl")
    assert "graders differ" in cli(*EXPORT, "dpo", "--input-path", "mixed.jsonl").error


def test_the_same_grader_and_model_go_together_wherever_their_files_are(cli):
    graded_run("a1", ["g.py:f"], **HASHED)
    graded_run("b2", ["moved/g.py:f"], model="moved/m", grader_version=1, **HASHED)
    store_run("c3", [latent("ungraded")], kind="enrich")
    assert cli(*EXPORT, "causal_events").code == 0
    (row,) = cli("compare", "a1", "b2", "--format", "json").json
    assert row["runs"][0] == {"run_id": "a1", "model_id": "m", "grader": "g.py:f version abc"}


def test_two_models_are_compared_but_not_exported_together(cli):
    graded_run("a1")
    graded_run("b2", revision="tuned")
    assert "the models differ" in cli(*EXPORT, "causal_events", "--min-prob-delta", 0).error
    with pytest.raises(pts.PtsError, match="the models differ"):
        pts.EventExporter(pts.EventStorage("warehouse")).export_pivotal_tokens("o.jsonl")
    assert cli(*EXPORT, "causal_events", "--run", "b2").code == cli("compare", "a1", "b2").code == 0


def test_each_record_has_its_own_questions_grader_and_keeps_it_through_an_import(cli):
    graded_run("a1", ["math", "short"])
    cli(*EXPORT, "causal_events")
    first = read_jsonl(Path("o.jsonl").rename("first.jsonl"))
    assert [record["grader"] for record in first] == ["math", "short"]
    assert cli(*EXPORT, "causal_events", "--input-path", "first.jsonl").code == 0
    assert read_jsonl("o.jsonl") == first
    cli("import", write_jsonl("old.jsonl", [legacy_token(model_id="m")]))
    assert "a file has no known grader" in cli(*EXPORT, "pivotal_tokens").error
