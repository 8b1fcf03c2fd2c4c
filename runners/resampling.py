"""What the jobs that sample again at stored events share: an event's model, sampler and grader."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.backend import Backend, Run, TokenIds
from pts.runners.fields import flag_of
from pts.runners.grading.any_answer import AnyAnswer, gold_grader_in
from pts.runners.grading.behaviour import Judge, behaviour_grader
from pts.runners.grading.built_in import GRADER_VERSION
from pts.runners.grading.by_query import GraderOf, graders_by_query
from pts.runners.grading.choose import OF_PYTHON, choose_graders
from pts.runners.grading.judging import judge_identity
from pts.runners.grading.types import Grader
from pts.runners.job import Description, SamplingJob, Task, U
from pts.runners.models.text import prompt_within
from pts.runners.observer import Observer, SaysOnce
from pts.runners.places import Placed, Places, UnverifiableError
from pts.runners.rollouts import Rollouts
from pts.runners.settings import (
    BackendSettings,
    Behaviour,
    Distribution,
    Resampling,
    SamplingSettings,
    StoredModel,
    WhenCut,
)
from pts.schema.events import CausalReasoningEvent
from pts.store.runs import run_rows
from pts.store.warehouse import Warehouse

if TYPE_CHECKING:
    from pts.runners.models.loading import LanguageModel

R = TypeVar("R", bound=StoredModel)


class Judged(NamedTuple):
    """An event, with the sampler and the grader that its rollouts take."""

    placed: Placed
    sampling: SamplingSettings
    question: Question
    grader: Grader
    when_cut: WhenCut

    @property
    def grader_version(self) -> str | None:
        """A grader of the user's own has a source hash, which a Python object may lack."""
        return getattr(self.grader, "source_hash", str(GRADER_VERSION)) or None

    @property
    def identity(self) -> dict[str, Any]:
        own = {"answers": self.question.answers, "grader": self.grader.name}
        own["when_cut"] = self.when_cut
        return own | {"grader_version": self.grader_version} | self.sampling.model_dump(mode="json")


class Site(NamedTuple):
    """The same in the model's tokens."""

    judged: Judged
    prompt: TokenIds
    context: TokenIds
    """The ids before the event, prompt included."""


class Sites:
    """An event of a run keeps that run's sampler and grader. Any other takes the settings'."""

    def __init__(
        self,
        settings: Resampling,
        warehouse: Warehouse | None,
        observer: Observer,
        grader_of: GraderOf | None = None,
    ) -> None:
        self._settings, self._warehouse, self._given = settings, warehouse, grader_of
        self.places, self._once = Places(warehouse), SaysOnce(observer)
        self._question = lru_cache(maxsize=1)(self._read_question)
        self._row = lru_cache(maxsize=1)(self._read_row)

    def judged(self, event: CausalReasoningEvent) -> Judged:
        placed = self.places.of(event)
        row = placed.place and self._row(placed.run["run_id"], placed.place.question_index)
        own = row and self._question(row["run_id"], row["question_index"])
        graded = own or self._grader_of(event.query or "")
        if graded is None:
            raise UnverifiableError("no gold answer is known for its question; see --dataset")
        given = vars(self._settings)
        kept = placed.run["settings"] if row else given
        sampling = _sampling_of(kept, row)
        self._once.note(f"Sampler: {vars(Distribution.taken_from(sampling))}.")
        used = vars(sampling) | {"when_cut": kept.get("when_cut", given["when_cut"])}
        for name in self._settings.model_fields_set & used.keys():
            if used[name] != given[name]:
                self._warn_unused(name, used[name])
        return Judged(placed, sampling, *graded, used["when_cut"])

    def as_run(self, placed: Placed) -> Judged | None:
        """Return a place in a stored trace with all that its run had, even with no gold answer."""
        assert placed.place is not None
        home, kept = (placed.run["run_id"], placed.place.question_index), placed.run["settings"]
        row = self._row(*home)
        question, grader = self._question(*home) or (Question.of_row(row), None)
        if row["grader"] == AnyAnswer(grader).name:
            grader = AnyAnswer(grader)
        when_cut = kept.get("when_cut", self._settings.when_cut)
        return (
            Judged(placed, _sampling_of(kept, row), question, grader, when_cut) if grader else None
        )

    @cached_property
    def _grader_of(self) -> GraderOf:
        return self._given or graders_by_query(self._settings, self._once)

    def _warn_unused(self, name: str, kept: object) -> None:
        self._once.warn(f"{flag_of(name)} is not used: a run's events keep its {kept}.")

    def _read_row(self, run_id: str, index: int) -> dict[str, Any]:
        assert self._warehouse is not None
        return run_rows(self._warehouse, run_id, "questions", "*", question=index)[0]

    def _read_question(self, run_id: str, index: int) -> tuple[Question, Grader] | None:
        row = self._row(run_id, index)
        settings, given = self.places.runs[run_id]["settings"], self._settings.oracle
        own, question = settings["oracle"], Question.of_row(row)
        name = gold_grader_in(row["grader"])
        if name is None or own == OF_PYTHON:  # a latent run needs no answers, nor does a fork
            return None
        if behaviour := behaviour_grader(Behaviour.of_run(settings, self._settings.judge_base_url)):
            return question, behaviour
        if ":" not in own and settings.get("grader_version") != GRADER_VERSION:
            raise PtsError(
                f"run {run_id[:12]} was graded by an earlier version of the built-in "
                f"graders; use the run that `pts regrade {run_id[:12]}` makes of it"
            )
        wanted = (name, settings["grader_source_hash"] or "")
        # --oracle may say where the run's own grader is now.
        for oracle in (given, name if own == "auto" else own)[given == "auto" :]:
            grading = choose_graders(oracle, QuestionSet(None, [question]), required=True)
            if (grader := grading.graders[0]) and (grader.name, grading.source_hash) == wanted:
                if given not in ("auto", oracle):
                    self._warn_unused("oracle", grader.name)
                return question, grader
        raise PtsError(
            f"the file of the grader {own} has changed since run {run_id[:12]}, or a module "
            "that it imports has; name a copy as it was with --oracle, or `pts regrade` the run"
        )


def _sampling_of(settings: dict[str, Any], question: Any) -> SamplingSettings:
    budget = question and question["max_new_tokens"]
    return SamplingSettings.taken_from(settings | ({"max_new_tokens": budget} if budget else {}))


class ResamplingJob(SamplingJob[R, U], Generic[R, U]):
    first: Placed
    """The event whose model is loaded, unless the settings name one."""
    loaded: "LanguageModel | None" = None
    """A model that the caller holds."""

    def backend_settings(self) -> BackendSettings:
        return BackendSettings() if self.loaded else self.first.model_source(self.settings)

    def open_backend(self) -> Backend:
        if self.loaded is None:
            backend = super().open_backend()
            backend.identity([self.first.run] if self.first.place else [])
            return backend
        from pts.runners.backends.local import Local

        return Local(self.backend_settings(), self.observer, self.loaded)

    def describe_events(
        self, runs: Sequence[Run], events: Sequence[tuple[CausalReasoningEvent, Judged]]
    ) -> Description:
        for _, judged in events:
            judged.placed.refuse_other(self.backend.model, self.settings)
        judges = {j.grader: j.placed.run for _, j in events if isinstance(j.grader, Judge)}
        for judge, run in judges.items():
            now = judge_identity(self.judge_backend(judge), [run])["model_revision"]
            if now != run["settings"]["judged_by"]["model_revision"]:
                raise PtsError(f"the judge's model has changed since run {run['run_id'][:12]}")
        samplers = dict.fromkeys(self.as_sampled(judged.sampling) for _, judged in events)
        widest = max(samplers, key=lambda sampling: sampling.max_new_tokens or 0)
        # A token seldom has under two characters.
        longest = max(
            j.placed.place.prompt_length if j.placed.place else len(j.placed.event.context) // 2
            for _, j in events
        )
        sources = {event.run_id for event, _ in events}
        fields = {
            "source_run_id": sources.pop() if len(sources) == 1 else None,
            "grader": ", ".join(sorted({judged.grader.name for _, judged in events})),
        }
        orders = {"truncation_orders": [sampling.truncation_order for sampling in samplers]}
        return self.describe_backend(runs, widest, longest) | Description(orders, fields)

    def site(self, judged: Judged) -> Site:
        model, placed = self.backend.model, judged.placed
        placed.refuse_other(model, self.settings)
        context = placed.context_ids(model)
        prompt = (
            context[: placed.place.prompt_length]
            if placed.place and placed.is_of(model)
            else prompt_within(model.tokenizer, context, placed.event.query or "")
        )
        if prompt is None:
            raise UnverifiableError("its context does not hold its question")
        written = len(context) - len(prompt)
        budget, window = judged.sampling.max_new_tokens or written + 2, model.context_window
        if written >= budget:
            raise UnverifiableError("its context is past --max-new-tokens")
        if window is not None and len(prompt) + budget > window:
            raise UnverifiableError("its prompt and --max-new-tokens do not fit the model's window")
        return Site(judged, prompt, context)

    def rollouts_at(self, task: Task[U], name: str, site: Site) -> Rollouts:
        _, sampling, question, grader, when_cut = site.judged
        grade = self.grade_of(grader, question, site.prompt, when_cut)
        return self.rollouts(
            task, name, site.prompt, self.as_sampled(sampling), grade, needed=lambda _: 1
        )
