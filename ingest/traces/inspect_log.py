"""Inspect's logs, through its own reader."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from pts.errors import PtsError, first_line
from pts.ingest.entries import Entry
from pts.ingest.named_records import Record
from pts.ingest.traces import chat
from pts.ingest.traces.given import Exchange, Format

COLUMNS = (("eval", "samples"), ("epoch", "target", "events"))
"""Of a log in JSON, or of its samples."""

_KEPT = {"id", "epoch", "target", "messages", "scores", "metadata", "error"}


def samples_in(path: Path) -> Iterator[Entry]:
    if find_spec("inspect_ai") is None:
        raise PtsError(f"{path} is an Inspect log; install this package with its [inspect] extra")
    from inspect_ai.log import read_eval_log

    try:
        # It would take a relative name with a colon for an address.
        log = read_eval_log(path.absolute(), resolve_attachments=True)
    except Exception as error:  # from its unzipping, its parsing and its validation
        raise PtsError(f"cannot read {path} as an Inspect log: {first_line(error)}") from error
    limit = log.plan.config.max_tokens or log.eval.model_generate_config.max_tokens
    for number, sample in enumerate(log.samples or (), start=1):
        own = {"model": log.eval.model, "task": log.eval.task, "max_tokens": limit}
        own["stop_reason"] = next((choice.stop_reason for choice in sample.output.choices), "")
        yield Entry(number, sample.model_dump(mode="json", include=_KEPT) | own)


def _read(sample: Record) -> Exchange:
    if sample["error"]:
        raise PtsError(f"it ended in an error: {sample['error']['message'][:200]}")
    *before, last = sample["messages"]
    if not chat.is_assistants(last):
        raise PtsError("its messages do not end on the assistant's")
    scores = {name: score["value"] for name, score in (sample["scores"] or {}).items()}
    fields = {name: sample[name] for name in ("id", "epoch", "model", "task", "target", "metadata")}
    limit = sample["max_tokens"] if sample["stop_reason"] == "unknown" else None
    return Exchange(
        {"question": chat.as_prompt(before), "answer": sample["target"]},
        [replace(chat.response_of(last, sample["stop_reason"]), token_limit=limit)],
        fields | {"scores": scores, "score": next(iter(scores.values()), None)},
    )


FORMAT = Format("an Inspect log", _read)
