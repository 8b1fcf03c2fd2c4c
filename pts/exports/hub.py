"""Uploads an exported file to a Hugging Face dataset repository, with a card."""

import glob
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, DatasetCardData, HfApi
from huggingface_hub.errors import HfHubHTTPError

from pts.errors import PtsError, first_line
from pts.ingest.sources import is_local_file, read_source
from pts.text import fenced
from pts.version import VERSION

_EFFECT = "`prob_delta` is the estimated chance of a right answer with the text, minus without it."
# The first kind whose keys a record has, with its title and what a reader must know.
_KINDS = {
    ("chosen", "rejected"): (
        "Preference pairs",
        "Each row is a prompt and two tokens that could follow it. `chosen` is meant to lead to a "
        "right answer more often than `rejected`; where `metadata.counterpart_verified` is true, "
        "both rates were measured.",
    ),
    ("steering_vector",): (
        "Steering vectors",
        "Each row is the output of block `steering_layer` just before a token or sentence that "
        "changed the chance of a right answer. `reasoning_pattern` is a keyword heuristic.",
    ),
    ("event_type",): (
        "Causal reasoning events",
        f"Each row is a pivotal token, a thought anchor or a latent metatoken. {_EFFECT} A latent "
        "event's `score` is a lens readout and not an effect: never rank the kinds together.",
    ),
    ("pivot_token",): ("Pivotal tokens", f"Each row is one token in its context. {_EFFECT}"),
    ("sentence", "sentence_id"): ("Thought anchors", f"Each row is one sentence. {_EFFECT}"),
}


@dataclass(frozen=True, kw_only=True)
class Upload:
    repo_id: str
    private: bool = False
    with_card: bool = True
    model: str | None = None
    example_prompt: str | None = None


def push(path: Path, upload: Upload) -> str:
    """Upload `path` under its own name, in one commit with its card. Return the dataset's URL."""
    card = dataset_card(path, upload)
    operations = [CommitOperationAdd(path.name, path)]
    if upload.with_card:
        operations.append(CommitOperationAdd("README.md", card.encode("utf-8", "backslashreplace")))
    api = HfApi()
    try:
        repo_id = _create(api, upload)
        api.create_commit(
            repo_id, operations, commit_message=f"Add {path.name}", repo_type="dataset"
        )
    except PtsError:
        raise
    except Exception as error:  # the hub client and its HTTP library each have their own types
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        cause = (
            "the hub refused access; log in with `hf auth login`, with a token that can write"
            if status in (401, 403)
            else first_line(error)
        )
        raise PtsError(f"cannot push to {upload.repo_id}: {cause}") from error
    return f"{api.endpoint}/datasets/{repo_id}"


def dataset_card(path: Path, upload: Upload) -> str:
    keys, rows, models = _survey(path)
    title, explanation = _KINDS[keys]
    names = [upload.model] if upload.model else [name for name, _ in models.most_common(10)]
    metadata = DatasetCardData(
        pretty_name=title,
        tags=["pts", "interpretability", title.lower().replace(" ", "-")],
        configs=[
            {
                "config_name": "default",
                "data_files": [{"split": "train", "path": glob.escape(path.name)}],
            }
        ],
    )
    loading = (
        f"from datasets import load_dataset\n\nrows = load_dataset({json.dumps(upload.repo_id)})"
    )
    parts = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {title}",
        f"{rows:,} rows, uploaded with pts-warehouse {VERSION}. {explanation}",
        fenced(loading, "python"),
    ]
    if names:
        parts += ["## Model", "The rows hold for this model alone:", fenced("\n".join(names))]
    if upload.example_prompt:
        parts += ["## Example prompt", fenced(upload.example_prompt)]
    return "\n\n".join(parts) + "\n"


def _survey(path: Path) -> tuple[tuple[str, ...], int, Counter[str]]:
    """Return the file's kind, rows and models. A damaged file is not fit to publish."""
    if not path.is_file() or not is_local_file(str(path)):
        raise PtsError(f"there is no file {path}; write one with `pts export`")
    kind, rows, models = None, 0, Counter[str]()
    for entry in read_source(str(path)):
        record: Any = entry.value
        if not isinstance(record, dict):
            raise PtsError(f"{path}, line {entry.line}: {entry.problem or 'it is not an object'}")
        kind = kind or next((keys for keys in _KINDS if record.keys() >= set(keys)), None)
        if kind is None:
            raise PtsError(f"{path} holds no events, pairs or vectors: it has {list(record)[:8]}")
        rows += 1
        if isinstance(record.get("model_id"), str):
            models[record["model_id"]] += 1
    if kind is None:
        raise PtsError(f"{path} is empty")
    return kind, rows, models


def _create(api: HfApi, upload: Upload) -> str:
    """Create the repository if need be. Creating one that exists does not make it private."""
    options: dict[str, Any] = {"repo_type": "dataset", "private": upload.private}
    try:
        return api.create_repo(upload.repo_id, exist_ok=not upload.private, **options).repo_id
    except HfHubHTTPError as error:
        if not upload.private or error.response.status_code not in (403, 409):
            raise
    repo_id = api.create_repo(upload.repo_id, exist_ok=True, **options).repo_id
    if not api.dataset_info(repo_id).private:
        raise PtsError(f"{repo_id} exists and is public; make it private there, or drop --private")
    return repo_id
