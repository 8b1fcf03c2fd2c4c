"""LoopFormer's result folders: `trajectories.csv` or `predictions.csv`, and their summary."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pts.errors import PtsError, brief
from pts.ingest.csv_file import CsvFile
from pts.ingest.entries import Entry, column_name
from pts.ingest.event_files import ReadRecord
from pts.ingest.json_file import read_object
from pts.ingest.seeded_graphs import graphs_behind
from pts.schema import loops
from pts.schema.events import ReadoutEvent
from pts.schema.values import describe

RESULT_FILES = ("trajectories.csv", "predictions.csv")

_TRAJECTORY = {"example_id", "task_depth", "loop", "prediction", "final_target"}
_PREDICTION = {"example_id", "task_depth", "target", "prediction", "valid_answer"}
_RENAMED = {
    "loop": "loop_index",
    "readout_loop": "loop_index",
    "target": "final_target",
    "correct": "final_correct",
    "working_norm": "state_norm",
    "working_delta_norm": "update_norm",
    "working_cosine_previous": "state_cosine",
    "prompt": "query",
}
_TEXTS = {
    *("example_id", "condition", "split", "family", "initial_state", "prediction", "query"),
    *("intermediate_target", "final_target", "r_prediction"),
}
_OF_THE_DIRECT_HEAD = {"r_intermediate_correct": "intermediate_target", "r_c_agree": "prediction"}
"""Each flag, with what it compares `r_prediction` to. The views derive them."""
_FLAGS = {"intermediate_correct", "final_correct", "valid_answer", "stopped", *_OF_THE_DIRECT_HEAD}
_NUMBERS = {
    *("task_depth", "loop_index", "target_rank", "intermediate_loss", "intermediate_margin"),
    *("final_margin", "predicted_margin", "answer_entropy", "stop_probability", "state_norm"),
    *("update_norm", "state_cosine", "r_intermediate_loss"),
}
_TRUTH = dict.fromkeys(("true", "1", "yes", "wahr", "vrai", "verdadero"), True) | dict.fromkeys(
    ("false", "0", "no", "falsch", "faux", "falso"), False
)

Record = dict[str, Any]


class _CountsFromZeroError(PtsError):
    """Every other row would then be off by one, so this fails the whole file."""


def result_files(root: Path) -> list[Path]:
    """Return the one result file of each folder under `root` that has any."""
    found = {file.parent: file for name in reversed(RESULT_FILES) for file in root.rglob(name)}
    return sorted(found.values())


class LoopResults:
    """A result file, with the summary and decisions that lie beside it under its usual name."""

    def __init__(self, path: Path, *, terminal: bool) -> None:
        self.path, self._csv = path, CsvFile(path, _TRAJECTORY | _PREDICTION)
        if not _is_header([column_name(name) for name in self._csv.header]):
            raise PtsError(
                f"{path} looks like CSV, but has no per-loop readouts: its columns are "
                f"{brief(self._csv.header, 120)}. Give a trajectories.csv or predictions.csv, "
                "or events as JSONL"
            )
        beside = [path.with_name(name) for name in ("summary.json", "decisions.csv")]
        self.companions = [f for f in beside if path.name in RESULT_FILES and f.exists()]
        self.summary = read_object(beside[0]) if beside[0] in self.companions else {}
        self._decisions = _decisions(beside[1]) if beside[1] in self.companions else {}
        variant = str(self.summary.get("task_variant") or "").lower()
        self.is_terminal = terminal or variant.startswith(("absorbing", "terminal"))
        model = self.summary.get("model")
        self._config = model if isinstance(model, dict) else {}
        name = self.summary.get("checkpoint") or (model if isinstance(model, str) else None)
        self.model_id = str(name or self._config.get("base_model") or "unknown")
        self._rows = 0
        self._graphs: dict[str, tuple[str, str]] = {}
        self._tasks: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def settings(self) -> Record:
        """Return what the views read of a run, and the summary whole."""
        keys = ("loops", "stop_policy", "stop_threshold", "data_sha256")
        decision = next(iter(self._decisions.values()), {})
        decided = {"loops": decision.get("budget"), "stop_policy": decision.get("policy")}
        return {key: self.summary.get(key, decided.get(key)) for key in keys} | {
            "terminal": self.is_terminal,
            "train_max_depth": self._config.get("train_max_depth"),
            "train_depths": self._config.get("train_depths"),
            "summary": self.summary,
        }

    def why_unfinished(self, rejected: int) -> str | None:
        """Say, once the rows are read, why they are not a whole run."""
        if self.summary and self.summary.get("status") != "complete":
            return f"its summary has the status {brief(self.summary.get('status'))}"
        if rejected:
            return f"{rejected} of its rows could not be used"
        expected = self.summary.get("executed_example_loops")
        if (
            self.path.name == RESULT_FILES[0]
            and isinstance(expected, int)
            and self._rows < expected
        ):
            return f"it has {self._rows} usable rows, and its summary counts {expected}"
        return None

    def arrivals(self, run_id: str) -> Iterator[ReadRecord]:
        """Yield a readout per row, and a transition per adjacent pair, in any order of rows."""
        file = str(self.path)
        if not self.is_terminal and not self.summary.get("task_variant"):
            rows = (entry.value for entry in self._csv if not entry.problem)
            self._graphs = graphs_behind({column_name(k): v for k, v in r.items()} for r in rows)
        awaiting_next: dict[tuple[Any, ...], ReadoutEvent] = {}
        awaiting_previous: dict[tuple[Any, ...], ReadoutEvent] = {}
        for entry in self._csv:
            try:
                event = self._readout(run_id, entry)
            except _CountsFromZeroError:
                raise
            except PtsError as error:
                yield ReadRecord(file, entry, None, str(error))
                continue
            self._rows += 1
            yield ReadRecord(file, entry, event)
            example, loop = (event.condition, event.example_id), event.loop_index
            if before := awaiting_next.pop((*example, loop - 1), None):
                yield ReadRecord(file, entry, loops.transition(before, event))
            elif loop > 1:
                awaiting_previous.setdefault((*example, loop), event)
            if after := awaiting_previous.pop((*example, loop + 1), None):
                yield ReadRecord(file, entry, loops.transition(event, after))
            elif loop != self.summary.get("loops"):
                awaiting_next.setdefault((*example, loop), event)

    def _readout(self, run_id: str, entry: Entry) -> ReadoutEvent:
        if entry.problem:
            raise PtsError(entry.problem)
        fields: Record = {"metadata": {}}
        for column, cell in entry.value.items():
            name = _RENAMED.get(column_name(column), column_name(column))
            if name in _TEXTS or name == "seed":
                fields[name] = cell
            elif name in _FLAGS or name in _NUMBERS:
                fields[name] = (_flag if name in _FLAGS else _number)(name, cell)
            elif cell is not None and name != "post_completion":  # which the view derives
                fields["metadata"][name] = cell
        if "valid_answer" in fields:  # one answer per example
            fields["prediction"] = fields["prediction"] or ""
            fields["loop_index"] = fields.get("loop_index") or 1
            reason = fields["metadata"].get("stop_reason")
            fields["truncated"] = reason and bool(re.search("length|limit|budget|max", reason))
        elif self.is_terminal:
            fields["settled_from_loop"] = fields["task_depth"]
        for name in ("example_id", "task_depth", "loop_index", "prediction", "final_target"):
            if fields[name] is None:
                raise PtsError(f"its {name} is empty")
        if fields["loop_index"] == 0:
            raise _CountsFromZeroError(f"{self.path}, line {entry.line}: loops count from 1, not 0")
        task = (fields["task_depth"], fields["final_target"])
        if self._tasks.setdefault((fields.get("condition"), fields["example_id"]), task) != task:
            raise PtsError("its task_depth or final_target differs from its example's first row")
        fields["seed"] = _seed(fields.get("seed"), fields["example_id"])
        _check_correctness(fields)
        if graph := self._graphs.get(fields["example_id"]):
            fields["initial_state"], fields["rule_table"] = graph
        if fields.get("stopped"):
            self._describe_stop(fields)
        try:
            return loops.readout(run_id, model_id=self.model_id, **fields)
        except ValidationError as error:
            raise PtsError(describe(error)) from error

    def _describe_stop(self, fields: Record) -> None:
        """The file marks the last row whatever ended it; we mark only a stop by the policy."""
        decision = self._decisions.get(fields["example_id"], {})
        fields["latency_seconds"] = _number("latency_seconds", decision.get("latency_seconds"))
        threshold = self.summary.get("stop_threshold")
        if decision.get("stop_reason"):
            fields["stopped"] = decision["stop_reason"] != "cap"
        elif "stop_logit" in fields["metadata"] and fields.get("stop_probability") is not None:
            fields["stopped"] = fields["stop_probability"] >= (threshold or 0.5)


def _is_header(names: Sequence[str]) -> bool:
    return set(names) >= _TRAJECTORY or set(names) >= _PREDICTION


def _decisions(path: Path) -> dict[str, Record]:
    rows = [entry.value for entry in CsvFile(path, {"example_id"})]
    named = [{column_name(key): cell for key, cell in row.items()} for row in rows if row]
    return {row["example_id"]: row for row in named if "example_id" in row}


def _flag(name: str, cell: str | None) -> bool | None:
    if cell is not None and cell.lower() not in _TRUTH:
        raise PtsError(f"{name} is {brief(cell)}, not True or False")
    return None if cell is None else _TRUTH[cell.lower()]


def _number(name: str, cell: str | None) -> float | None:
    if cell is None or cell.lower() in ("nan", "na", "n/a", "null", "none"):
        return None
    try:  # none of these columns reaches the thousands, so a comma is a decimal point
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError as error:
        raise PtsError(f"{name} is {brief(cell)}, not a number") from error


def _seed(cell: str | None, example_id: str) -> int | None:
    """A spreadsheet keeps 15 of a seed's 20 digits, but an example's id holds it whole, in hex."""
    if cell is None:
        return None
    digits = re.sub(r"[,.'\s]", "", cell) if re.fullmatch(r"\d{1,3}([,.'\s]\d{3})+", cell) else cell
    digits = re.sub(r"[.,]0+$", "", digits)
    if in_id := re.search(r"-([0-9a-f]{16})(?:-steps-\d+)?$", example_id):
        exact = int(in_id[1], 16)
        if abs((_number("seed", digits) or 0) - exact) <= exact / 100:
            return exact
    if not digits.isdecimal():
        raise PtsError(f"seed is {brief(cell)}, which has lost digits; save that column as text")
    return int(digits)


def _check_correctness(fields: Record) -> None:
    for flag, other in _OF_THE_DIRECT_HEAD.items():
        claimed, direct = fields.pop(flag, None), fields.get("r_prediction")
        if direct is None and claimed is not None:
            fields["metadata"][flag] = str(claimed)
        elif fields.get(other) is not None and claimed not in (None, direct == fields[other]):
            raise PtsError(
                f"{flag} is {claimed}, but the r_prediction is {brief(direct)} "
                f"and the {other} is {brief(fields[other])}"
            )
    for basis in ("final", "intermediate"):
        target, claimed = fields.get(f"{basis}_target"), fields.get(f"{basis}_correct")
        if target is not None:
            actual = fields[f"{basis}_correct"] = fields["prediction"] == target
            if claimed not in (None, actual):
                raise PtsError(
                    f"{basis}_correct is {claimed}, but the prediction is "
                    f"{brief(fields['prediction'])} and the target is {brief(target)}"
                )
