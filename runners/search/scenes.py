"""All that it takes to sample again at a stored event: its model, sampler, question and grader."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.built_in import GRADER_VERSION
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.judge import Judge
from pts.runners.grading.types import Grader
from pts.runners.models.loading import LanguageModel
from pts.runners.models.text import prompt_within
from pts.runners.observer import Observer, SaysOnce
from pts.runners.origins import Origins, Place, UnverifiableError
from pts.runners.sampling.types import Prefix, TokenIds
from pts.runners.search.engine import Engine
from pts.runners.settings import RunSettings
from pts.schema.events import CausalReasoningEvent
from pts.schema.records import Rollout
from pts.store.runs import run_rows


@dataclass(frozen=True)
class Scene:
    engine: Engine
    question: Question
    grader: Grader
    prompt: TokenIds
    context: TokenIds
    """The ids before the event, prompt included."""

    def draw(
        self, token_ids: TokenIds, *, stream: str, batch_size: int | None = None
    ) -> list[Rollout]:
        """Continue `token_ids`, which begin with the prompt. Each stream has seeds of its own."""
        question, generated = replace(self.question, item_id=stream), token_ids[len(self.prompt) :]
        bank = self.engine.bank(
            question, self.prompt, self.grader, run_id="", batch_size=batch_size
        )
        return bank.draw([Prefix(generated, len(generated))], self.engine.settings.num_samples)[0]


@dataclass(frozen=True, kw_only=True)
class Scenes:
    origins: Origins
    settings: RunSettings
    """For events without a run. Those with one keep its sampler and grader."""
    judge: Judge
    observer: Observer

    def of(self, event: CausalReasoningEvent) -> Scene:
        place = self.origins.place(event)
        judged = (place and self._question(place)) or self.judge(event.query or "")
        if judged is None:
            raise UnverifiableError("no gold answer is known for its question; see --dataset")
        model = self.origins.model(event)
        engine = self._engine(model, self._settings_of(place))
        context = self.origins.context_ids(event, model)
        prompt = (
            context[: place.prompt_length]
            if place and self.origins.is_own(event, model)
            else prompt_within(model.tokenizer, context, event.query or "")
        )
        if prompt is None:
            raise UnverifiableError("its context does not hold its question")
        budget, window = engine.settings.max_new_tokens, model.context_window
        if len(context) - len(prompt) >= budget:
            raise UnverifiableError("its context is past --max-new-tokens")
        if window is not None and len(prompt) + budget > window:
            raise UnverifiableError("its prompt and --max-new-tokens do not fit the model's window")
        return Scene(engine, *judged, prompt, context)

    def _settings_of(self, place: Place | None) -> RunSettings:
        given = vars(self.settings.sampling)
        sampler = {name: place.run["settings"][name] for name in given} if place else given
        self._once.note(f"Sampler: {sampler}.")
        for name in self.settings.model_fields_set & given.keys():
            if sampler[name] != given[name]:
                self._warn_unused(name, sampler[name])
        return self.settings.model_copy(update=sampler)

    def _warn_unused(self, name: str, kept: object) -> None:
        flag = name.replace("_", "-")
        self._once.warn(f"--{flag} is not used: a run's events keep its {kept}.")

    @cached_property
    def _once(self) -> Observer:
        return SaysOnce(self.observer)

    def _question(self, place: Place) -> tuple[Question, Grader] | None:
        assert self.origins.warehouse is not None
        run, index = place.run, place.question_index
        (row,) = run_rows(self.origins.warehouse, run["run_id"], "questions", "*", question=index)
        if row["grader"] is None:  # a latent run needs no answers
            return None
        question = Question.of_row(row)
        own, given = run["settings"]["oracle"], self.settings.oracle
        if ":" not in own and run["settings"].get("grader_version") != GRADER_VERSION:
            raise PtsError(
                f"run {run['run_id'][:12]} was graded by an earlier version of the built-in "
                f"graders; use the run that `pts regrade {run['run_id'][:12]}` makes of it"
            )
        wanted = (row["grader"], run["settings"]["grader_source_hash"] or "")
        # --oracle may say where the run's own grader is now.
        for oracle in (given, row["grader"] if own == "auto" else own)[given == "auto" :]:
            grading = choose_graders(oracle, QuestionSet(None, [question]), required=True)
            if (grader := grading.graders[0]) and (grader.name, grading.source_hash) == wanted:
                if given not in ("auto", oracle):
                    self._warn_unused("oracle", grader.name)
                return question, grader
        raise PtsError(
            f"the file of the grader {own} has changed since run {run['run_id'][:12]}, or a module "
            "that it imports has; name a copy as it was with --oracle, or `pts regrade` the run"
        )

    @cached_property
    def _engine(self) -> Callable[[LanguageModel, RunSettings], Engine]:
        return lru_cache(maxsize=1)(
            lambda model, settings: Engine(model, settings, on_tokens=self.observer.count_tokens)
        )
