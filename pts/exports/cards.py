"""The dataset card for an exported file, and whether a README is still such a card."""

import glob
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData

from pts.errors import PtsError
from pts.ingest.sources import is_local_file, read_source
from pts.text import fenced
from pts.version import VERSION

_EFFECT = "`prob_delta` is the estimated chance of a right answer with the text, minus without it."
_TRAINING = (
    "Train with `pts.trl_trainer({}, ...)`, which reads the rows' token ids. By itself TRL's "
    "trainer encodes the text again, adds tokens that were never sampled, and cuts long rows."
)
# The first kind whose keys a record has, with its title and what a reader must know.
_KINDS = {
    ("chosen", "rejected"): (
        "Preference pairs",
        "Each row is a prompt and two tokens, sentences or spans that could follow it. `chosen` is "
        "meant to lead to a right answer more often than `rejected`; where "
        "`metadata.counterpart_verified` is true, a test on fresh rollouts confirmed that, with a "
        "false-positive rate of at most 5%. " + _TRAINING.format("DPOTrainer"),
    ),
    ("prompt", "completion", "label"): (
        "Unpaired preferences",
        "Each row is a prompt and a token, sentence or span that followed it. `label` says whether "
        "that raised the chance of a right answer, or lowered it. "
        + _TRAINING.format("KTOTrainer"),
    ),
    ("prompt", "completions", "labels"): (
        "Stepwise supervision",
        "Each row is a trace in steps. `values` has the fitted chance of a right answer after "
        "each, and `labels` whether that reaches a threshold. It is the model's chance, and not "
        "whether the step is sound. " + _TRAINING.format("PRMTrainer"),
    ),
    ("steering_vector",): (
        "Steering vectors",
        "Each row is the output of block `steering_layer` just before a token or sentence that "
        "changed the chance of a right answer. `reasoning_pattern` is a keyword heuristic.",
    ),
    ("event_type",): (
        "Causal reasoning events",
        f"Each row is a pivotal token, a thought anchor, a decisive span, an answer fork or a "
        f"latent metatoken. {_EFFECT} A fork's `answer_delta` is the change in one answer's "
        "chance. A latent event's `score` is a lens readout and not an effect: never rank the "
        "kinds together.",
    ),
    ("pivot_token",): ("Pivotal tokens", f"Each row is one token in its context. {_EFFECT}"),
    ("sentence", "sentence_id"): ("Thought anchors", f"Each row is one sentence. {_EFFECT}"),
}
_SEAL = "<!-- `pts push` replaces this card only while it is unedited. sha256:{} -->\n"
_SOURCES = {"model_id": "Model", "grader": "Grader"}


def dataset_card(
    paths: Sequence[Path], repo_id: str, *, model: str | None, example_prompt: str | None
) -> bytes:
    """`paths` are the train split, and any test split."""
    surveys = list(map(_survey, paths))
    keys, rows, sources = surveys[0][0], sum(survey[1] for survey in surveys), surveys[0][2]
    splits = zip(("train", "test"), paths, strict=False)
    title, explanation = _KINDS[keys]
    if model:
        sources["model_id"] = Counter([model])
    metadata = DatasetCardData(
        pretty_name=title,
        tags=["pts", "interpretability", title.lower().replace(" ", "-")],
        configs=[
            {
                "config_name": "default",
                "data_files": [{"split": name, "path": glob.escape(p.name)} for name, p in splits],
            }
        ],
    )
    loading = f"from datasets import load_dataset\n\nrows = load_dataset({json.dumps(repo_id)})"
    parts = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {title}",
        f"{rows:,} rows, uploaded with pts-warehouse {VERSION}. {explanation}",
        fenced(loading, "python"),
    ]
    for key, heading in _SOURCES.items():
        if names := [name for name, _ in sources[key].most_common(10)]:
            scope = f"Each row holds for its own {heading.lower()} alone:"
            parts += [f"## {heading}", scope, fenced("\n".join(names))]
    if example_prompt:
        parts += ["## Example prompt", fenced(example_prompt)]
    return _sealed("".join(f"{part}\n\n" for part in parts).encode("utf-8", "backslashreplace"))


def is_unedited_card(readme: bytes) -> bool:
    return readme == _sealed(readme[: readme.rfind(b"<!--")])


def _sealed(body: bytes) -> bytes:
    return body + _SEAL.format(hashlib.sha256(body).hexdigest()).encode()


def _survey(path: Path) -> tuple[tuple[str, ...], int, dict[str, Counter[str]]]:
    """Return the file's kind, rows, models and graders. A damaged file is not fit to publish."""
    if not path.is_file() or not is_local_file(str(path)):
        raise PtsError(f"there is no file {path}; write one with `pts export`")
    kind, rows, sources = None, 0, {key: Counter[str]() for key in _SOURCES}
    for entry in read_source(str(path)):
        record: Any = entry.value
        if not isinstance(record, dict):
            raise PtsError(f"{path}, line {entry.line}: {entry.problem or 'it is not an object'}")
        kind = kind or next((keys for keys in _KINDS if record.keys() >= set(keys)), None)
        if kind is None:
            raise PtsError(f"{path} holds no events, pairs or vectors: it has {list(record)[:8]}")
        rows += 1
        named = record.get("metadata") if {"chosen", "prompt"} & set(kind) else record
        for key, counts in sources.items():
            if isinstance(named, dict) and isinstance(named.get(key), str):
                counts[named[key]] += 1
    if kind is None:
        raise PtsError(f"{path} is empty")
    return kind, rows, sources
