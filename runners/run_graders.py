"""Which grader judged a run's questions. Rates from two graders are not on one scale."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pts.errors import PtsError
from pts.store.runs import run_rows
from pts.store.warehouse import Warehouse


@dataclass(frozen=True)
class GraderId:
    name: str = field(compare=False)
    version: str | None
    """The built-in graders' version, or the hash of the source of one of the user's own."""
    function: str
    """The name without its module, since a file that has moved is the same grader."""

    @classmethod
    def named(cls, name: str, version: str | None) -> Self:
        return cls(name, version, name.rpartition(":")[2] if version else name)

    @classmethod
    def under(cls, name: str, settings: Mapping[str, Any]) -> Self:
        version = settings.get("grader_source_hash") or settings.get("grader_version") or 1
        return cls.named(name, str(version))

    def __str__(self) -> str:
        return self.name if self.version is None else f"{self.name} version {self.version[:12]}"


def graders_of(warehouse: Warehouse, run: Mapping[str, Any]) -> dict[str, GraderId]:
    """Return the grader of each question that has one, by its `dataset_item_id`."""
    rows = run_rows(warehouse, run["run_id"], "questions", "dataset_item_id, grader")
    return {
        row["dataset_item_id"]: GraderId.under(row["grader"], run["settings"])
        for row in rows
        if row["grader"]
    }


def describe_graders(graders: Iterable[GraderId]) -> str:
    return " and ".join(sorted(set(map(str, graders)))) or "no known grader"


def refuse_mixed_graders(by_run: Mapping[str, set[GraderId]], *, remedy: str) -> None:
    """One run may grade each question by the form of its answer. All runs must do the same."""
    kinds = {frozenset(graders): run_id for run_id, graders in by_run.items()}
    if len(kinds) > 1:
        described = ", ".join(
            f"{f'run {run_id[:12]}' if run_id else 'a file'} has {describe_graders(graders)}"
            for graders, run_id in list(kinds.items())[:3]
        )
        raise PtsError(f"the graders differ: {described}; {remedy}, or pass --allow-mixed")
