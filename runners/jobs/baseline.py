"""`pts loop baseline`: an ordinary model's answer to each task, by strict greedy generation."""

import re
from collections.abc import Sequence
from typing import Any, Self

from pts.errors import PtsError
from pts.ingest.pointer import Pointer
from pts.ingest.tasks import Task
from pts.runners import job
from pts.runners.backend import Prefix, Run
from pts.runners.job import Description, SamplingJob
from pts.runners.looped.settings import BaselineSettings, TaskSource, task_fields
from pts.runners.observer import Observer
from pts.runners.prompting import Prompter
from pts.runners.scheduling import Records, Steps
from pts.runners.settings import SamplingSettings
from pts.schema import loops
from pts.store.warehouse import Warehouse

THREE_SHOT_PROMPT = """\
A rule ( X, Y) means that one step leads from X to Y. Begin at the start, take exactly the given \
number of steps, and reply with the one capital letter that you reach, and nothing else.

Rules: ( C, A) ( E, D) ( B, F) ( A, E) ( F, C) ( D, B)
Start: B
Steps: 1
Answer: F

Rules: ( D, F) ( A, C) ( F, B) ( C, E) ( B, A) ( E, D)
Start: A
Steps: 2
Answer: E

Rules: ( F, D) ( B, E) ( D, A) ( E, C) ( A, B) ( C, F)
Start: C
Steps: 3
Answer: A

Rules: {rules}
Start: {start}
Steps: {steps}
Answer:"""


class Baseline(SamplingJob[BaselineSettings, Task]):
    """One readout for each task. A reply that is not exactly an allowed answer is wrong."""

    kind, settings_type, unit_name = "baseline", BaselineSettings, "tasks"

    def __init__(
        self,
        settings: BaselineSettings,
        warehouse: Warehouse,
        observer: Observer,
        source: TaskSource,
        template: str | None,
    ) -> None:
        super().__init__(settings, warehouse, observer)
        self._source, self._template, self.units = source, template, source.read_for(settings.model)
        self._questions = [_question(task, template) for task in self.units]
        self._greedy = SamplingSettings(temperature=0, max_new_tokens=settings.max_new_tokens)

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        settings, source = BaselineSettings.taken_from(values), TaskSource.of_run(values)
        template = None if values["template"] == THREE_SHOT_PROMPT else values["template"]
        return cls(settings, warehouse, observer, source, template)

    def load(self) -> None:
        super().load()
        self._prompter = Prompter.of(self.backend.model, self.settings)

    def describe(self, runs: Sequence[Run]) -> Description:
        longest = max(len(self._prompter.encode(q, today=self.today)) for q in self._questions)
        identity = self._prompter.identity | {"template": self._template or THREE_SHOT_PROMPT}
        own = Description(identity, *self._source.describe(self.units))
        return self.describe_backend(runs, self._greedy, longest) | own

    def steps(self, task: job.Task[Task]) -> Steps[Records]:
        own, prompt = (
            task.unit,
            self._prompter.encode(self._questions[task.number], today=self.today),
        )
        rollouts = self.rollouts(task, own.example_id, prompt, self._greedy, None)
        ((draw,),) = yield from rollouts.draw([Prefix()], 1, "greedy")
        token_ids = draw.token_ids.tolist()
        response = self.backend.model.tokenizer.decode(token_ids, skip_special_tokens=True)
        is_valid = response.strip() in own.answers
        readout = loops.readout(
            self.run.run_id,
            **task_fields(own, self.run),
            loop_index=1,
            label=response,
            prediction=response.strip() if is_valid else "",
            final_target=own.final_target,
            final_correct=response.strip() == own.final_target,
            valid_answer=is_valid,
            truncated=draw.finish_reason == "length",
            metadata={"generated_token_ids": token_ids},
        )
        return [readout]


def _question(task: Task, template: str | None) -> str:
    """Fill the template from the prompt alone, so that no target can reach the model."""
    values = {"prompt": task.prompt}
    if task.family == "pointer":
        pointer = Pointer.parse(task.prompt)
        values |= {"rules": pointer.rules_text, "start": pointer.start, "steps": str(pointer.steps)}
    template = template or (THREE_SHOT_PROMPT if "rules" in values else "{prompt}")
    named = set(re.findall(r"\{(\w+)\}", template))
    if not named or not named <= values.keys():
        allowed = ", ".join(f"{{{name}}}" for name in values)
        raise PtsError(
            f"for these tasks, a prompt template must use some of {allowed}, and no other"
        )
    return re.sub(r"\{(\w+)\}", lambda place: values[place[1]], template)
