"""extensions/ holds a job and a backend. Here they are found as if they lay in pts/runners/."""

from importlib import import_module
from pathlib import Path

import pytest

import pts
from pts.runners import backends, jobs
from pts.runners.driver import run_job
from pts.runners.observer import Observer
from pts.store.comparison import compare_run
from pts.store.warehouse import Warehouse
from tests.samples import read_jsonl, write_jsonl

SAMPLER = {"temperature": 1, "top_k": 0, "top_p": 1, "max_new_tokens": 16}


@pytest.fixture(autouse=True)
def _extensions(monkeypatch):
    for package in (jobs, backends):
        folder = Path(__file__).with_name("extensions") / package.__name__.rpartition(".")[2]
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])


class Progress(Observer):
    """It interrupts the run once so many tokens are sampled."""

    def __init__(self, most_tokens=None):
        self.most_tokens, self.tokens, self.places = most_tokens, 0, []

    def start(self, total, *, done=0, unit):
        self.began = done, total, unit

    def advance_to(self, done, tokens_left=None):
        self.places.append(done)

    def count_tokens(self, count):
        if self.tokens == self.most_tokens:
            raise KeyboardInterrupt
        self.tokens += count


def test_a_job_and_a_backend_of_one_file_each_get_resume_replay_and_progress(
    cli, sql, markov_folder
):
    retry = import_module("pts.runners.jobs.retry")
    write_jsonl("q.jsonl", [{"question": f"Question {n}?", "answer": 8} for n in range(12)])
    settings = retry.RetrySettings(
        model=str(markov_folder), dataset="q.jsonl", backend="dice", max_new_tokens=8
    )

    def run(warehouse, progress):
        return run_job(retry.Retry(settings, Warehouse(warehouse), progress))

    whole, cut, rest = Progress(), Progress(most_tokens=3 * 11), Progress()
    run_id = run("whole", whole)
    assert whole.began == (0, 12, "questions")
    assert whole.places == sorted(whole.places) and set(whole.places) == set(range(13))
    with pytest.raises(KeyboardInterrupt):
        run("warehouse", cut)
    stored = len(sql("from rollouts"))
    assert run("warehouse", rest) == run_id
    assert stored and rest.began[0] and rest.tokens == whole.tokens - 3 * stored
    assert compare_run(Warehouse("whole"), Warehouse(), run_id).difference is None
    assert len(sql("from rollouts where success")) == 12 < len(sql("from rollouts"))
    assert cli("replay").out == "exact\n"


def test_a_new_job_refuses_questions_that_nothing_can_grade():
    retry = import_module("pts.runners.jobs.retry")
    settings = retry.RetrySettings(dataset=str(write_jsonl("q.jsonl", [{"question": "Why?"}])))
    with pytest.raises(ValueError, match="answer"):
        retry.Retry(settings, Warehouse(), Progress())


def test_a_new_backend_serves_the_commands_that_only_sample(cli, sql, markov_flags):
    flags = [*markov_flags, "--backend", "dice"]
    assert cli("run", *flags).code == cli("sample", *flags).code == 0
    assert {(row["label"].strip(), row["is_positive"]) for row in sql("from pivotal_tokens")} == {
        ("carry", True),
        ("drop", False),
    }
    assert [cli("replay", run["run_id"]).out for run in sql("from runs")] == ["exact\n"] * 2
    assert "dice has no hidden states" in cli("run", *flags, "--granularity", "latent").error
    assert "there is no --backend cards" in cli("run", *markov_flags, "--backend", "cards").error


def test_run_from_python_is_the_commands_run(cli, markov_flags, markov_folder):
    given = {"model": markov_folder, "dataset": Path("questions.jsonl"), "max_generations": 2}
    run = pts.run(**given, **SAMPLER, output_path="events.jsonl")
    assert "already complete" in cli("run", *markov_flags, "--max-generations", 2).err
    assert run.manifest["status"] == "complete"
    assert len(run.events) == len(read_jsonl("events.jsonl")) == len(run.view("pivotal_tokens")) > 0
    assert len(run.view("traces")) == 3 * 2
    assert len(run.view("success_curves")) and len(run.view("rollouts"))
    with pytest.raises(pts.PtsError, match="num_sample"):
        pts.run(**given, num_sample=3)


def test_a_searcher_with_a_warehouse_stores_the_whole_run_of_its_events(sql, markov_folder):
    oracle = pts.MathOracle({"<unk>": "8"})
    searcher = pts.TokenPTSSearcher(
        model_name=str(markov_folder),
        oracle=oracle,
        event_storage=pts.EventStorage("warehouse", autoload=False),
        **SAMPLER,
    )
    events = list(searcher.search("<unk>", max_generations=3))
    (run,) = sql("from runs")
    assert {event.run_id for event in events} == {run["run_id"]}
    assert {row["event_id"] for row in sql("from events")} == {e.event_id for e in events}
    assert (
        len(sql("from traces")) == 3 and sql("from success_curves") and sql("from effect_rollouts")
    )
