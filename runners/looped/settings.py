"""The settings of a sweep. Nothing here needs torch."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from pts.ingest.pointer import Split, generate
from pts.ingest.tasks import Task, as_task, read_tasks
from pts.runners.checkpoints.record import check_data
from pts.runners.fields import REQUIRED, Positive, Settings, setting
from pts.runners.settings import (
    BackendChoice,
    Execution,
    FullPrecision,
    ModelSource,
    PromptFormat,
    Seeded,
)
from pts.schema.ids import digest
from pts.schema.records import Manifest


class TaskSource(Settings):
    """Where a run's tasks come from, as its manifest records it."""

    name: str
    terminal: bool = False
    limit: int | None = None
    generated: tuple[int, str, int, tuple[int, ...]] | None = None
    """For pointer tasks in no file: their seed, split, number and depths."""

    @classmethod
    def of_run(cls, values: dict[str, Any]) -> Self:
        moved = {"name": values["dataset"], "generated": None} if values.get("dataset") else {}
        return cls.checked(**values["tasks"] | moved)

    def read_for(self, model: str) -> list[Task]:
        check_data(model, self.name)
        if self.generated is None:
            return read_tasks(self.name, terminal=self.terminal, limit=self.limit)
        records = generate(self.generated[0], Split(*self.generated[1:]))
        return [as_task(record, terminal=self.terminal) for record in records]

    def describe(self, tasks: Sequence[Task]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what a manifest's fields, and its settings, keep of the tasks."""
        data_hash = digest([task.model_dump() for task in tasks])
        return {"dataset_id": self.name, "data_hash": data_hash}, {"tasks": self.model_dump()}


def task_fields(task: Task, run: Manifest) -> dict[str, Any]:
    names = {"example_id", "cluster_id", "split", "family", "seed", "task_depth", "initial_state"}
    return task.model_dump(include=names) | {
        "model_id": run.model_id,
        "dataset_id": run.dataset_id,
        "condition": run.settings.get("condition"),
        "query": task.prompt,
    }


class BaselineSettings(BackendChoice, PromptFormat, FullPrecision, ModelSource):
    max_new_tokens: Positive = setting(8, "The reply's budget.")


class LoopModelChoice(FullPrecision, ModelSource):
    model: str = setting(
        REQUIRED,
        "A checkpoint folder, a hub model, or your own module:function.",
        in_id="content",
        min_length=1,
    )
    loop_layers: tuple[int, int] | None = setting(
        None, "Loop an ordinary model's blocks from START up to END.", in_id="content"
    )
    mode: Literal["full_sequence", "fixed_prompt"] | None = setting(
        None, "With --loop-layers: full_sequence or fixed_prompt.", in_id="content"
    )


class SweepSettings(Seeded, Execution, LoopModelChoice):
    loops: int | None = setting(
        None, "Loops per example.", shown="the deepest task's depth", ge=1, le=4096
    )
    batch_size: Positive | None = setting(None, "Tasks per batch.", shown="by model", in_id="no")
    condition: str | None = setting(None, "A label to store on each readout.")
    stop_policy: (
        Literal["requested_depth", "stability", "margin", "entropy", "stop_head"] | None
    ) = setting(None, "Really stop: requested_depth, stability, margin, entropy or stop_head.")
    stop_threshold: float | None = setting(None, "For margin, entropy and stop_head.")
    stop_k: int = setting(2, "For stability: answers that must agree.", ge=2)

    @model_validator(mode="after")
    def _check_stopping(self) -> Self:
        if self.stop_policy is not None and self.loops is None:
            raise ValueError("a stopping policy needs a cap; give --loops")
        if self.stop_policy in ("margin", "entropy", "stop_head") and self.stop_threshold is None:
            raise ValueError(f"the {self.stop_policy} policy needs --stop-threshold")
        if self.stop_policy is None and self.stop_threshold is not None:
            raise ValueError("--stop-threshold needs a --stop-policy")
        if self.stop_policy == "stop_head" and not 0 < (self.stop_threshold or 0) < 1:
            raise ValueError("a stop head's --stop-threshold is a probability between 0 and 1")
        if self.stop_policy is not None and (self.batch_size or 1) > 1:
            raise ValueError("real stopping runs one example at a time; drop --batch-size")
        return self
