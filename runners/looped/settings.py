"""The settings of a sweep. Nothing here needs torch."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from pts.ingest.pointer import Split, generate
from pts.ingest.questions import read_questions
from pts.ingest.tasks import Task, as_task, choice_task, read_tasks
from pts.runners.checkpoints.record import check_data
from pts.runners.fields import REQUIRED, Positive, Settings, setting
from pts.runners.settings import (
    BackendChoice,
    DataSettings,
    Execution,
    FullPrecision,
    ModelSource,
    PromptFormat,
    Prompting,
    Seeded,
)
from pts.schema.ids import digest
from pts.schema.records import Manifest

ControllerKind = Literal["gru", "affine_suffix", "shared_number"]
QUESTION_FLAGS = frozenset(DataSettings.model_fields) - {"oracle"}

_WITH_A_THRESHOLD = ("margin", "entropy", "stop_head", "learned")


class TaskSource(Settings):
    """Where a run's tasks come from, as its manifest records it."""

    name: str
    terminal: bool = False
    limit: int | None = None
    generated: tuple[int, str, int, tuple[int, ...]] | None = None
    """For pointer tasks in no file: their seed, split, number and depths."""
    questions: dict[str, str | None] | None = None
    """For multiple-choice questions: how their dataset is read."""

    @classmethod
    def of_run(cls, values: dict[str, Any]) -> Self:
        moved = {"name": values["dataset"], "generated": None} if values.get("dataset") else {}
        return cls.checked(**values["tasks"] | moved)

    def read_for(self, model: str, note: Callable[[str], None] = lambda _: None) -> list[Task]:
        if self.questions is not None:
            options: dict[str, Any] = self.questions
            check_data(model, self.name, options["config"], options["split"])
            dataset = read_questions(self.name, **options, max_examples=self.limit)
            for line in dataset.notes:
                note(line)
            return list(map(choice_task, dataset.questions))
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


class SweepSettings(Prompting, Seeded, Execution, LoopModelChoice):
    prompt_format: Literal["raw", "chat"] = setting(
        "raw", "raw, or chat for the model's template.", in_id="content"
    )
    system_prompt: str | None = setting(
        None, "With chat: a system message.", shown="the template's", in_id="content"
    )
    loops: int | None = setting(
        None, "Loops per example.", shown="the deepest task's depth", ge=1, le=4096
    )
    batch_size: Positive | None = setting(None, "Tasks per batch.", shown="by model", in_id="no")
    condition: str | None = setting(None, "A label to store on each readout.")
    lens: bool = setting(False, "Also store what the logit lens reads at each loop and layer.")
    stop_policy: (
        Literal["requested_depth", "stability", "margin", "entropy", "stop_head", "learned"] | None
    ) = setting(
        None, "Really stop: requested_depth, stability, margin, entropy, stop_head or learned."
    )
    stop_threshold: float | None = setting(None, "For margin, entropy, stop_head and learned.")
    head: str | None = setting(
        None, "For learned: a JSON, safetensors or torch file of its weights.", in_id="content"
    )
    stop_k: int = setting(2, "For stability: answers that must agree.", ge=2)

    def for_one_pass(self, model: str, revision: str | None) -> Self:
        """Return the settings by which an ordinary model is asked in the same way."""
        groups: tuple[type[Settings], ...] = (Prompting, Seeded, Execution, FullPrecision)
        shared = {name for group in groups for name in group.model_fields} | {"batch_size"}
        own = {"model": model, "revision": revision, "loops": 1}
        return self.checked(**self.model_dump(include=shared) | own)

    def unused(self) -> set[str]:
        return set() if self.lens else {"lens"}

    @model_validator(mode="after")
    def _check_prompts(self) -> Self:
        if self.prompt_format == "raw" and (self.system_prompt or self.template_arg):
            raise ValueError("--system-prompt and --template-arg need --prompt-format chat")
        return self

    @model_validator(mode="after")
    def _check_stopping(self) -> Self:
        if self.stop_policy is not None and self.loops is None:
            raise ValueError("a stopping policy needs a cap; give --loops")
        if self.stop_policy in _WITH_A_THRESHOLD and self.stop_threshold is None:
            raise ValueError(f"the {self.stop_policy} policy needs --stop-threshold")
        if self.stop_policy is None and self.stop_threshold is not None:
            raise ValueError("--stop-threshold needs a --stop-policy")
        if self.stop_policy in ("stop_head", "learned") and not 0 < (self.stop_threshold or 0) < 1:
            raise ValueError("a stop head's --stop-threshold is a probability between 0 and 1")
        if (self.stop_policy == "learned") != (self.head is not None):
            raise ValueError("--stop-policy learned and --head FILE go together")
        if self.stop_policy is not None and self.lens:
            raise ValueError("a lens would add to the latency of real stopping; drop --lens")
        if self.stop_policy is not None and (self.batch_size or 1) > 1:
            raise ValueError("real stopping runs one example at a time; drop --batch-size")
        return self
