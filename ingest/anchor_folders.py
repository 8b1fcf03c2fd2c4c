"""The rollout folders of the Thought Anchors paper, as one event per labelled sentence.

Its `counterfactual_importance_accuracy` is accuracy with another sentence minus accuracy with this
one: the opposite sign to `prob_delta`. It also writes 0.0 where a measure is undefined, so a zero
is kept only where the rollouts show that it is one.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pts.errors import PtsError, brief
from pts.ingest.entries import Entry
from pts.ingest.event_files import ReadRecord
from pts.ingest.json_file import read_json, read_object
from pts.ingest.legacy import LEGACY_CATEGORIES, build_event
from pts.ingest.spellings import as_number
from pts.schema.categories import classify_event_label
from pts.schema.events import EVENT_SENTENCE, CausalReasoningEvent
from pts.schema.ids import event_id

_LABELS = "chunks_labeled.json"
_EFFECT = "counterfactual_importance_accuracy"
_SETTINGS_FOLDER = re.compile(r"temperature_([\d.]+)_top_p_([\d.]+)")

Record = dict[str, Any]


def problem_folders(root: Path) -> list[Path]:
    """Return the problems under `root`. A forced-answer twin's measures are in its original."""
    folders = {file.parent for name in ("base_solution.json", _LABELS) for file in root.rglob(name)}
    kept = [f for f in folders if not f.absolute().parent.name.endswith("_forced_answer")]
    if folders and not kept:
        raise PtsError(f"{root} holds only forced-answer rollouts; import the folder beside it")
    return sorted(kept, key=lambda folder: (folder.parent, len(folder.name), folder.name))


def read_problem(folder: Path) -> Iterator[ReadRecord]:
    file = str(folder / _LABELS)
    try:
        problem = _Problem(folder)
        entries = list(read_json(folder / _LABELS))
    except PtsError as error:
        yield ReadRecord(file, Entry(1, None, ""), None, str(error))
        return
    chunks = [entry.value for entry in entries if isinstance(entry.value, dict)]
    by_index = {str(chunk.get("chunk_idx")): chunk for chunk in chunks}
    for entry in entries:
        try:
            if entry.problem or not isinstance(entry.value, dict):
                raise PtsError(entry.problem or "it is not an object with named fields")
            yield ReadRecord(file, entry, problem.event(entry.value, by_index))
        except PtsError as error:
            yield ReadRecord(file, entry, None, str(error))


class _Problem:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._problem = read_object(folder / "problem.json")
        self._base = read_object(folder / "base_solution.json")
        self._solution = str(self._base.get("solution") or "")
        self._searched_to = 0
        self._earlier: list[str] = []
        self._rollouts: dict[int, list[Record]] = {}
        *_, model, settings, kind, _ = ("",) * 4 + folder.resolve().parts
        sampler = _SETTINGS_FOLDER.match(settings)
        self._model_id = model if sampler else "unknown"
        self._origin = {"sampler": settings if sampler else None, "base_solution_kind": kind}

    def event(self, chunk: Record, by_index: dict[str, Record]) -> CausalReasoningEvent:
        label, index = chunk.get("chunk"), chunk.get("chunk_idx")
        if not isinstance(label, str) or not str(index).isdecimal():
            raise PtsError("it needs a chunk and a chunk_idx")
        index = int(str(index))
        following = by_index.get(str(index + 1))
        tags = chunk.get("function_tags")
        tag = str(tags[0]) if isinstance(tags, list) and tags else "unknown"
        query = self._problem.get("problem")
        identity = (self._model_id, self._origin, query, self._solution, index, label)
        return build_event(
            {
                "event_type": EVENT_SENTENCE,
                "event_id": event_id(EVENT_SENTENCE, *identity),
                "model_id": self._model_id,
                "task_type": "math",
                "dataset_item_id": self._folder.resolve().name.removeprefix("problem_"),
                "query": query,
                "context": self._context(label),
                "label": label,
                "position": index,
                **self._effect(chunk, index, following),
                "search_method": "thought_anchors",
                "intervention_type": "replace_sentence",
                "category": classify_event_label(label, "sentence")
                if tag == "unknown"
                else LEGACY_CATEGORIES.get(tag, tag),
                "tags": ["thought_anchor", "migrated"],
                "metadata": {
                    **{k: v for k, v in chunk.items() if k not in ("chunk", "chunk_idx")},
                    **{k: None for k, v in chunk.items() if "_importance_" in k and v == 0},
                    **self._origin,
                    "problem": {k: v for k, v in self._problem.items() if k != "problem"},
                    "base_answer": self._base.get("answer"),
                    "base_is_correct": self._base.get("is_correct"),
                    "migrated_from": "thought_anchors_folder",
                },
            }
        )

    def _effect(self, chunk: Record, index: int, following: Record | None) -> Record:
        importance = _number(chunk, _EFFECT)
        without, with_it = self._outcomes(index), self._outcomes(index + 1)
        self._rollouts.pop(index, None)
        after = sum(with_it) / len(with_it) if with_it else _number(following or {}, "accuracy")
        if importance == 0:
            had_others = bool(_number(chunk, "different_trajectories_fraction"))
            is_real = had_others and without and with_it and len({*without, *with_it}) == 1
            importance = 0.0 if is_real else None
        effect: Record = {"prob_after": after, "n_after": len(with_it) or None, "prob_delta": None}
        if importance is not None:
            effect["prob_delta"] = 0.0 - importance
            if after is not None and -1e-9 <= after + importance <= 1 + 1e-9:
                effect["prob_before"] = min(1.0, max(0.0, after + importance))
        return effect

    def _outcomes(self, index: int) -> list[bool]:
        """Return the outcomes of the rollouts from before a sentence that gave an answer."""
        path = self._folder / f"chunk_{index}" / "solutions.json"
        if index not in self._rollouts:
            entries = list(read_json(path)) if path.exists() else []
            for entry in entries:
                if entry.problem:
                    raise PtsError(f"in {path}, line {entry.line}, {entry.problem}")
            self._rollouts[index] = [e.value for e in entries if isinstance(e.value, dict)]
        return [
            rollout["is_correct"]
            for rollout in self._rollouts[index]
            if rollout.get("answer") not in (None, "") and type(rollout.get("is_correct")) is bool
        ]

    def _context(self, sentence: str) -> str:
        start = self._solution.find(sentence, self._searched_to)
        before = self._solution[:start] if start >= 0 else " ".join(self._earlier)
        self._searched_to = start + len(sentence) if start >= 0 else self._searched_to
        self._earlier.append(sentence)
        return str(self._base.get("prompt") or "") + before


def _number(record: Record, key: str) -> float | None:
    value = as_number(key, record.get(key))
    if value is not None and not isinstance(value, float):
        raise PtsError(f"{key} is {brief(value)}, not a number")
    return value
