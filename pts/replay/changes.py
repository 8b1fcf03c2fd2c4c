"""Names what has changed since a run, so that a replay never compares two different things."""

from collections.abc import Iterator, Mapping
from typing import Any

from pts.errors import PtsError, brief
from pts.store.provenance import provenance

Run = Mapping[str, Any]
"""A row of `runs`, or the fields of a manifest."""

_RUNTIME = ("torch", "transformers", "tokenizers", "numpy", "math-verify")
_NAMED_SETTINGS = {
    "chat_template": "model's chat template",
    "model_source_hash": "model's source file",
    "grader_source_hash": "grader's source file, or the judge's model",
    "check_hashes": "source of a gate or diagnostic",
    "jlens_hash": "lens",
    "lexicon": "category lexicon",
    "sentence_encoder": "sentence encoder",
}


def refuse_other_runtime(run: Run) -> None:
    then, now = run["packages"], provenance()["packages"]
    changes = [
        f"{name} was {then.get(name)}, and is now {now.get(name)}"
        for name in _RUNTIME
        if then.get(name) != now.get(name)
    ]
    if changes:
        raise _refusal(run, f"the runtime has changed: {'; '.join(changes)}", "Install those")


def refuse_other_run(run: Run, now: Run) -> None:
    for cause, remedy in _changes(run, now):
        raise _refusal(run, cause, remedy)


def _changes(run: Run, now: Run) -> Iterator[tuple[str, str]]:
    """The dtype comes before the model, as a local model's hash is of its loaded weights."""

    def was(name: str) -> str:
        return f"it was {str(run[name])[:19]}, and is now {str(now[name])[:19]}"

    device, device_now = (str(side["device"]).partition(":")[0] for side in (run, now))
    if device != device_now:
        yield f"the device has changed: {was('device')}", "Use the run's"
    if device == "cuda" and run["hardware"] != now["hardware"]:
        yield f"the device has changed: it was {run['hardware']}", f"This is {now['hardware']}"
    if run["dtype"] != now["dtype"]:
        yield f"the dtype has changed: {was('dtype')}", "Use the run's"
    if run["model_revision"] != now["model_revision"]:
        cause = f"the model {now['model_id']} has changed: {was('model_revision')}"
        yield cause, "Give the run's weights with --model"
    if run["data_hash"] != now["data_hash"] and run["dataset_id"]:
        cause = f"the dataset {now['dataset_id']} has changed: its rows are not the run's"
        yield cause, "Give the run's data with --dataset"
    for key, noun in _NAMED_SETTINGS.items():
        if run["settings"].get(key) != now["settings"].get(key):
            yield f"the {noun} has changed", "Restore the run's"
    if run["grader"] != now["grader"]:
        yield f"the grader has changed: it was {run['grader']}", "Give it with --oracle"
    if run["data_hash"] != now["data_hash"]:
        yield "the dataset has changed: the events or answers are not the run's", "Restore them"
    if run["settings"].get("server") != now["settings"].get("server"):
        yield f"the server has changed: it was {run['settings']['server']}", "Use one like it"
    if run["sampler_path"] != now["sampler_path"]:
        yield f"the runtime has changed its sampler: {was('sampler_path')}", "Use the run's pts"
    if run["run_id"] != now["run_id"]:
        versions = [key for key in run["settings"] if key.endswith("_version")]
        raised = [key for key in versions if run["settings"][key] != now["settings"].get(key)]
        cause = f"the runtime has changed its method: {brief(raised or 'the id differs')}"
        yield cause, f"Install pts at {run['code_revision']}"


def _refusal(run: Run, cause: str, remedy: str) -> PtsError:
    return PtsError(f"cannot replay run {run['run_id'][:12]}: {cause}. {remedy}")
