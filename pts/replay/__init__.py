"""`pts replay`: a stored run, made again in a scratch warehouse and compared row by row."""

from collections.abc import Iterator
from typing import Any

from pts.errors import PtsError
from pts.replay.changes import Run, refuse_other_run, refuse_other_runtime
from pts.replay.scratch import Scratch
from pts.runners import jobs
from pts.runners.discovery import subclass_in
from pts.runners.driver import run_job, threads_of
from pts.runners.fields import setting
from pts.runners.grading.choose import OF_PYTHON
from pts.runners.job import Job
from pts.runners.observer import Observer
from pts.runners.places import source_of
from pts.runners.settings import Behaviour, Execution, Trust
from pts.store.comparison import Comparison, compare_run
from pts.store.files import temporary_folder
from pts.store.provenance import provenance
from pts.store.runs import find_run, run_rows
from pts.store.warehouse import Warehouse


class Overrides(Execution, Trust):
    """Where a run's inputs are now. They must still be the same inputs."""

    model: str | None = setting(None, "Where the run's model is now.")
    base_model: str | None = setting(None, "Where the base of its weights file is now.")
    dataset: str | None = setting(None, "Where its questions or tasks are now.")
    oracle: str | None = setting(None, "Where its grader is now.")
    jlens_path: str | None = setting(None, "Where its lens is now.")
    base_url: str | None = setting(None, "Where its server is, if it had one.")
    judge_base_url: str | None = setting(None, "Where its judge's server is, if it had one.")
    traces: str | None = setting(None, "Where its given traces are now.")
    device: str | None = setting(None, "Another device of the same kind, such as cuda:1.")
    dtype: str | None = setting(None, "Refused unless it is the run's.")


def replay(warehouse: Warehouse, run: Run, overrides: Overrides, observer: Observer) -> Comparison:
    """Nothing is written to `warehouse`, so it may be read-only."""
    label = f"run {run['run_id'][:12]}"
    job: Any = subclass_in(jobs, run["kind"], Job)
    if job is None:
        raise PtsError(f"{label} is of kind {run['kind']}, which runs no model; see `pts verify`")
    if run["status"] != "complete":
        raise PtsError(f"{label} is {run['status']}; repeat its command to finish it first")
    if run["settings"].get("oracle") == OF_PYTHON:
        raise PtsError(f"{label} was made from a program's own objects; run that program again")
    if run["settings"].get("backend") == "openai" and overrides.base_url is None:
        raise PtsError("this run sampled from a server; say where it is now with --base-url")
    Behaviour.of_run(run["settings"], overrides.judge_base_url)
    if overrides.workers and not issubclass(job.settings_type, Execution):
        raise PtsError(f"a run of the kind {run['kind']} does not run on Ray")
    refuse_other_runtime(run)
    with temporary_folder() as folder, threads_of(run["threads"]):
        scratch = Scratch(folder / "warehouse", warehouse, run)
        run_id = run_job(job.again(run, _values(run, overrides), scratch, observer))
        # A changed input can give the id of another finished run, which then stores nothing.
        refuse_other_run(run, find_run(scratch, run_id))
        comparison = compare_run(warehouse, scratch, run_id)
    if comparison.difference:
        for cause in _possible_causes(warehouse, run, scratch.admitted or run):
            observer.warn(cause)
    return comparison


def _values(run: Run, overrides: Overrides) -> dict[str, Any]:
    """Return the run's settings, with what it chose by itself fixed and its hub commit pinned."""
    settings = run["settings"]
    model = overrides.model or settings.get("model") or run["model_id"]
    return {
        **settings,
        **{name: run[name] for name in ("device", "dtype", "batch_size", "seed")},
        **source_of(run, model),
        **{"model": model, "skip_calibration": True, "max_tokens": None, "dry_run": False},
        # What decides where code runs, and whose, is never taken from a manifest.
        **overrides.model_dump(
            include={"base_url", "judge_base_url", "executor", "workers", "trust_remote_code"}
        ),
        **overrides.model_dump(exclude_none=True),
    }


def _possible_causes(warehouse: Warehouse, run: Run, again: Run) -> Iterator[str]:
    """These seldom change a result, so a replay is tried in spite of them."""
    if run["device"] == "cpu" and run["hardware"] != again["hardware"]:
        yield f"The run was on {run['hardware']}, and {again['hardware']} may round otherwise."
    if run["settings"].get("backend") == "openai":
        yield "A server batches requests as they come, and may ignore seeds, so it seldom repeats."
    if run["code_revision"] != provenance()["code_revision"]:
        yield f"The run had another revision of pts: {run['code_revision']}."
    shapes = "distinct batch_size, threads, hardware, packages"
    if len(run_rows(warehouse, run["run_id"], "runs", shapes)) > 1:
        yield "The run was resumed with another batch size, machine or runtime; this was the last."
