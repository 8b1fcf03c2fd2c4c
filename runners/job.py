"""A job: a kind of run, its settings, its units of work, and a function from a unit to records.

The driver gives it an id, a manifest, resume, progress, Ray and replay.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import pyarrow as pa

from pts.errors import PtsError
from pts.ingest.questions import Question
from pts.runners.backend import PLANNED_TOKENS, Ability, Backend, Run, TokenIds, backend_named
from pts.runners.fields import Settings
from pts.runners.forecast import Forecast
from pts.runners.grade import Grade
from pts.runners.grading.behaviour import Judge
from pts.runners.grading.judging import open_judge
from pts.runners.grading.types import Grader
from pts.runners.observer import Observer
from pts.runners.rollouts import STORED_COLUMNS, Rollouts
from pts.runners.scheduling import Output, Records, Steps, schedule
from pts.runners.settings import (
    BackendChoice,
    BackendSettings,
    Behaviour,
    SamplingSettings,
    WhenCut,
)
from pts.schema.ids import derive_seed, digest
from pts.schema.records import Manifest
from pts.store.run_writer import RunWriter
from pts.store.runs import run_table
from pts.store.warehouse import Warehouse

S = TypeVar("S", bound=Settings)
B = TypeVar("B", bound=BackendChoice)
U = TypeVar("U")

RUNNER_VERSION = 2
"""Raise this with any change to what is sampled, so that old runs are not resumed into."""

_MOST_ON_A_SERVER = 64
_MOST_IN_A_BATCH = 16
_ROLLOUTS_IN_A_ROUND = 16
_TRACES_PREFILLED = 32


@dataclass
class Description:
    identity: dict[str, Any] = field(default_factory=dict)
    """What affects results, beside the settings' own values and the `data_hash`."""
    fields: dict[str, Any] = field(default_factory=dict)
    """Of the manifest."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What else the manifest's settings keep."""

    def __or__(self, other: "Description") -> "Description":
        return Description(
            *(a | b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Task(NamedTuple, Generic[U]):
    number: int
    unit: U
    stored: pa.Table | None = None
    """Its rollouts from an earlier attempt."""


class Job(Generic[S, U]):
    """`__init__`, `stages` and `task` run in the driver. The rest may run on another machine."""

    kind: str
    version: ClassVar[int] = 1
    """Raise this with any change that alters the job's results."""
    settings_type: ClassVar[type[Settings]]
    unit_name: ClassVar[str] = "units"
    repeats: ClassVar[bool] = False
    """Whether its work is done anew each time, even if the run is complete."""

    units: Sequence[U]
    run: Manifest
    today: datetime
    forecast: Forecast
    """The driver keeps this."""

    def __init__(self, settings: S, warehouse: Warehouse, observer: Observer) -> None:
        """Read and check the inputs, with no model."""
        self.settings, self.warehouse, self.observer = settings, warehouse, observer
        self.today = datetime.now(UTC)

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        """Return the job of a stored run. `values` are its settings, with what has moved since."""
        settings: Any = cls.settings_type.taken_from(values)
        return cls(settings, warehouse, observer)

    def load(self) -> None:
        """Load the model."""

    def describe(self, runs: Sequence[Run]) -> Description:
        return Description()

    def run_id(self, identity: dict[str, Any], fields: Mapping[str, Any]) -> str:
        return digest(identity, fields.get("data_hash"))

    def resumed(self, manifest: Manifest, earlier: Run) -> Manifest:
        """Threads and batch shapes perturb logits, so a run keeps those that it began with."""
        kept = {name: earlier[name] for name in ("threads", "model_id", "dataset_id")}
        return replace(manifest, **kept)

    def begin(self, run: Manifest, started_at: datetime) -> None:
        """A chat template may print the date, which must not change when a run resumes."""
        self.run, self.today = run, started_at

    def stages(self, run: RunWriter) -> Iterator[Sequence[U]]:
        """Yield the units. All of one stage are committed before this goes on to the next."""
        yield self.units

    def task(self, number: int, unit: U) -> Task[U]:
        return Task(number, unit)

    def at_once(self) -> int:
        """So many units go to one worker together."""
        return 1

    def perform(self, tasks: Iterable[Task[U]]) -> Iterator[Output]:
        for task in tasks:
            yield Output((task.number, task.number), list(self.work(task)), is_final=True)

    def work(self, task: Task[U]) -> Iterable[Any]:
        """Return a unit's records, which are committed together."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"observer": None, "warehouse": None}


class SamplingJob(Job[B, U]):
    """A job whose `steps` wait for rollouts."""

    backend: Backend
    traces_per_unit = 1

    def __init__(self, settings: B, warehouse: Warehouse, observer: Observer) -> None:
        super().__init__(settings, warehouse, observer)
        self._backend_type = backend_named(settings.backend, self.needs())
        self._judges: dict[Behaviour, Backend] = {}

    def needs(self) -> dict[Ability, str]:
        """Name what needs more of the backend than sampling."""
        return {}

    def load(self) -> None:
        self.backend = self.open_backend()

    def open_backend(self) -> Backend:
        return self._backend_type(self.backend_settings(), self.observer)

    def backend_settings(self) -> BackendSettings:
        given = self.settings.model_dump(exclude={"dtype"} if self.settings.base_url else None)
        return BackendSettings.taken_from(given)

    def as_sampled(self, wanted: SamplingSettings) -> SamplingSettings:
        """Return the settings with the order in which the backend truncates."""
        order = self.backend.truncation_order(wanted)
        if wanted.truncation_order not in (None, order):
            raise PtsError(
                f"the run truncated by {', '.join(wanted.truncation_order or ())} in turn, and "
                f"this backend would by {', '.join(order)}, which is another distribution"
            )
        return wanted.model_copy(update={"truncation_order": order})

    def describe_backend(
        self, runs: Sequence[Run], sampling: SamplingSettings, longest_prompt: int
    ) -> Description:
        backend, settings = self.backend, self.settings
        identity = backend.identity(runs) | {"runner_version": RUNNER_VERSION}
        batch_size = settings.batch_size or backend.usual_batch_size(sampling, longest_prompt)
        fitting = min(batch_size // _ROLLOUTS_IN_A_ROUND, _TRACES_PREFILLED // self.traces_per_unit)
        usual = max(1, min(fitting, _MOST_IN_A_BATCH)) if backend.is_lockstep else _MOST_ON_A_SERVER
        a_workers = math.ceil(max(1, len(self.units)) / (settings.workers or 1))
        return Description(
            identity,
            backend.runtime(sampling)
            | {"model_id": backend.model.model_id, "model_revision": identity["model_revision"]}
            | {"batch_size": batch_size},
            {"questions_at_once": settings.questions_at_once or min(usual, a_workers)}
            | {"planned_tokens": sampling.max_new_tokens or PLANNED_TOKENS},
        )

    def resumed(self, manifest: Manifest, earlier: Run) -> Manifest:
        if not self._backend_type.is_lockstep:
            return super().resumed(manifest, earlier)
        then = earlier["batch_size"], earlier["settings"]["questions_at_once"]
        now = self.settings.batch_size or then[0], self.settings.questions_at_once or then[1]
        if now != then:
            self.observer.note(
                f"It began with batches of {then[0]} from {then[1]} questions, "
                "so rounding may differ."
            )
        settings = manifest.settings | {"questions_at_once": now[1]}
        return replace(super().resumed(manifest, earlier), batch_size=now[0], settings=settings)

    def begin(self, run: Manifest, started_at: datetime) -> None:
        super().begin(run, started_at)
        if hasattr(self, "backend"):  # which the driver of Ray's workers has not
            self.backend.batch_size = run.batch_size or 1
            self.backend.planned_tokens = run.settings["planned_tokens"]
            self.backend.has_slow_previews = ":" in (run.grader or "")

    def task(self, number: int, unit: U) -> Task[U]:
        stored = run_table(self.warehouse, self.run.run_id, "rollouts", STORED_COLUMNS, number)
        return Task(number, unit, stored)

    def at_once(self) -> int:
        return int(self.run.settings["questions_at_once"])

    def perform(self, tasks: Iterable[Task[U]]) -> Iterator[Output]:
        units = ((task.number, self.steps(task)) for task in tasks)
        is_dry = getattr(self.settings, "dry_run", False)
        return schedule(units, self.backend, at_once=self.at_once(), pilots_only=is_dry)

    def steps(self, task: Task[U]) -> Steps[Records]:
        """Return a unit's records, which are committed together. Its rollouts already are."""
        raise NotImplementedError

    def grade_of(
        self, grader: Grader, question: Question, prompt: TokenIds, when_cut: WhenCut
    ) -> Grade:
        model = self.backend.model
        judge = self.judge_backend(grader) if isinstance(grader, Judge) else None
        return Grade(
            grader, question, model.tokenizer, prompt, model.context_window, when_cut, judge
        )

    def judge_backend(self, judge: Judge) -> Backend:
        if not judge.settings.has_a_judge_apart:
            return self.backend
        if judge.settings not in self._judges:
            own = vars(self.backend_settings())
            self._judges[judge.settings] = open_judge(judge.settings, own, self.observer)
        return self._judges[judge.settings]

    def rollouts(
        self,
        task: Task[U],
        name: str,
        prompt: TokenIds,
        sampling: SamplingSettings,
        grade: Grade | None,
        **options: Any,
    ) -> Rollouts:
        """The run's seed and the unit's `name` decide the seeds."""
        return Rollouts(
            model=self.backend.model,
            prompt=prompt,
            sampling=sampling,
            grade=grade,
            seed=derive_seed(self.run.seed, name),
            run_id=self.run.run_id,
            number=task.number,
            stored=task.stored,
            **options,
        )

    def close(self) -> None:
        for backend in self._judges.values():
            backend.close()
        if hasattr(self, "backend"):
            self.backend.close()
