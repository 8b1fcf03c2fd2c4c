"""`pts loop baseline`: an ordinary model's answer to each task, by strict greedy generation."""

import re
from collections.abc import Iterator, Sequence

from pts.errors import PtsError
from pts.ingest.pointer import Pointer
from pts.ingest.tasks import Task
from pts.runners.looped.settings import TaskSource
from pts.runners.looped.sweep import read_checked, run_over_tasks, task_fields, task_manifest
from pts.runners.observer import Observer
from pts.runners.pools.pool import LocalPool
from pts.runners.sampling.types import Prefix
from pts.runners.search.engine import Engine
from pts.runners.settings import RunSettings
from pts.schema import loops
from pts.schema.events import LoopEvent
from pts.schema.records import Manifest
from pts.store.runs import earlier_attempt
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


def baseline(
    source: TaskSource,
    settings: RunSettings,
    template: str | None,
    warehouse: Warehouse,
    observer: Observer,
) -> str:
    """Append one readout per task. A reply that is not exactly an allowed answer is wrong."""
    tasks = read_checked(source, settings.model)
    questions = {task.example_id: _question(task, template) for task in tasks}
    engine = Engine.load(settings, on_tokens=observer.count_tokens)
    model = engine.model
    identity = engine.identity()
    used = ("prompt_format", "chat_template", "max_new_tokens", "temperature", "runner_version")
    manifest = task_manifest(
        "baseline",
        source,
        tasks,
        {name: identity[name] for name in used} | {"template": template or THREE_SHOT_PROMPT},
        model_id=model.model_id,
        model_revision=model.revision,
        device=str(model.device),
        dtype=model.dtype_name,
        batch_size=1,
        sampler_path=engine.sampler.decoder.name,
    )
    engine.today = earlier_attempt(warehouse, manifest.run_id).get("started_at") or engine.today
    prompts = {name: engine.prompt(question) for name, question in questions.items()}

    def measure(engine: Engine, batch: Sequence[Task], run: Manifest) -> Iterator[LoopEvent]:
        for task in batch:
            (completion,) = engine.sampler.sample(prompts[task.example_id], [(Prefix(), 0)])
            response = model.tokenizer.decode(completion.token_ids, skip_special_tokens=True)
            is_valid = response.strip() in task.answers
            yield loops.readout(
                run.run_id,
                **task_fields(task, run),
                loop_index=1,
                label=response,
                prediction=response.strip() if is_valid else "",
                final_target=task.final_target,
                final_correct=response.strip() == task.final_target,
                valid_answer=is_valid,
                truncated=completion.finish_reason == "length",
                metadata={"generated_token_ids": list(completion.token_ids)},
            )

    return run_over_tasks(
        tasks, manifest, LocalPool(engine, observer), measure, warehouse, observer
    )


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
