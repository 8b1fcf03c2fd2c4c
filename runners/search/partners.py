"""The other token of a preference pair: one that the model could have written in a pivot's place.

Both tokens have a measured success rate, and the 95% interval of their difference excludes zero.
Rollouts from the run serve where they show that; otherwise both tokens get fresh rollouts.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pts.errors import PtsError
from pts.ingest.questions import Question, QuestionSet
from pts.runners.grading.choose import choose_graders
from pts.runners.grading.types import Grader, UndecidableError
from pts.runners.models.loading import LanguageModel
from pts.runners.models.text import decode_after, encode_exactly, prompt_within
from pts.runners.origins import Origins, Place, UnverifiableError, token_id_of
from pts.runners.sampling.distribution import next_tokens
from pts.runners.sampling.types import Prefix, TokenIds
from pts.runners.search.engine import Engine
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.pairs import NoPartnerError, Partner, helps
from pts.runners.settings import RunSettings
from pts.schema.events import CausalReasoningEvent
from pts.schema.scales import reaches
from pts.store.runs import run_rows

_FEWEST_STORED = 10


@dataclass(frozen=True, kw_only=True)
class PartnerSearch:
    origins: Origins
    settings: RunSettings
    """For events without a run. Those with one keep its sampler and grader."""
    judge: Callable[[str], tuple[Question, Grader] | None]
    """Returns the question and grader for the query of an event without a run."""
    min_gap: float
    num_candidates: int
    on_tokens: Callable[[int], None] = lambda count: None

    def find(self, event: CausalReasoningEvent, *, hint: str | None = None) -> Partner:
        """Return a pivot's partner. `hint` is an unmeasured token that its file suggests."""
        place = self.origins.place(event)
        try:
            return (place and self._stored(event, place)) or self._sampled(event, place, hint)
        except (UnverifiableError, UndecidableError) as error:
            raise NoPartnerError(str(error)) from error

    def _stored(self, event: CausalReasoningEvent, place: Place) -> Partner | None:
        # A rollout that passes through the context is a fair sample for whichever token it took.
        length = len(place.context_ids)
        outcomes: dict[int, list[bool]] = defaultdict(list)
        for start, ids, success in self._rollouts(place.run["run_id"], place.question_index):
            if start <= length + 1 <= len(ids) and ids[:length] == place.context_ids:
                outcomes[ids[length]].append(success)
        # Both sides pool every such rollout, not only those on which the search chose the pivot.
        estimates = {
            t: Estimate(sum(o), len(o)) for t, o in outcomes.items() if len(o) >= _FEWEST_STORED
        }
        own = estimates.pop(event.token_id or 0, None)
        for token_id, other in sorted(
            estimates.items(), key=lambda item: (-item[1].samples, item[0])
        ):
            if own is not None and self._separates(event, own, other):
                label = _reads_as(self.origins.model(event), place.context_ids, token_id)
                if label not in (None, event.label):
                    return Partner(str(label), token_id, other.rate, own.rate)
        return None

    def _sampled(
        self, event: CausalReasoningEvent, place: Place | None, hint: str | None
    ) -> Partner:
        judged = self._question(place) if place else self.judge(event.query or "")
        if judged is None:
            raise NoPartnerError("no gold answer is known for its question")
        model = self.origins.model(event)
        engine = self._engine(model, self._settings_of(place))
        context = self.origins.context_ids(event, model)
        prompt = context[: place.prompt_length] if place else _prompt_of(event, model, context)
        _check_room(engine, prompt, context)
        own_id = token_id_of(model, event.label, event.token_id, context)
        hinted = encode_exactly(model.tokenizer, hint or "") or ()
        possible = [
            *hinted[: len(hinted) == 1],
            *next_tokens(model, context, engine.settings.sampling),
        ]
        labels = {token_id: _reads_as(model, context, token_id) for token_id in possible}
        others = [t for t in labels if t != own_id and labels[t] not in (None, event.label)]
        if not others:
            raise NoPartnerError("the sampler has no other token to draw there")
        # Its own stream, apart from the rollouts on which the pivot was chosen.
        question = Question(f"partner of {event.event_id}", judged[0].query, judged[0].answers)
        bank = engine.bank(question, prompt, judged[1], run_id="")

        def measure(token_id: int) -> Estimate:
            generated = (*context[len(prompt) :], token_id)
            (rollouts,) = bank.draw([Prefix(generated, len(generated))], self.settings.num_samples)
            return Estimate.of(rollouts)

        own = measure(own_id)
        for token_id in others[: self.num_candidates]:
            if not self._separates(
                event, own, Estimate(0 if helps(event) else own.samples, own.samples)
            ):
                break  # not even a token that always goes the other way could be told from it
            if self._separates(event, own, other := measure(token_id)):
                return Partner(str(labels[token_id]), token_id, other.rate, own.rate)
        raise NoPartnerError("no other token measured clearly the other way")

    def _separates(self, event: CausalReasoningEvent, own: Estimate, other: Estimate) -> bool:
        gap = Effect(0, 1, other, own) if helps(event) else Effect(0, 1, own, other)
        return reaches(gap.delta, self.min_gap) and gap.interval()[0] > 0

    def _settings_of(self, place: Place | None) -> RunSettings:
        if place is None:
            return self.settings
        sampler = {name: place.run["settings"][name] for name in vars(self.settings.sampling)}
        return self.settings.model_copy(update=sampler)

    def _question(self, place: Place) -> tuple[Question, Grader]:
        assert self.origins.warehouse is not None
        run, index = place.run, place.question_index
        rows = run_rows(self.origins.warehouse, run["run_id"], "questions", "*", unit=index)
        row = next(row for row in rows if row["question_index"] == index)
        question = Question(row["dataset_item_id"], row["query"], tuple(row["answers"]))
        oracle = run["settings"]["oracle"]
        grading = choose_graders(
            row["grader"] if oracle == "auto" else oracle,
            QuestionSet(None, [question]),
            required=True,
        )
        if grading.source_hash != (run["settings"]["grader_source_hash"] or ""):
            raise PtsError(f"the grader {oracle} has changed since run {run['run_id'][:12]}")
        assert grading.graders[0] is not None
        return question, grading.graders[0]

    @cached_property
    def _engine(self) -> Callable[[LanguageModel, RunSettings], Engine]:
        return lru_cache(maxsize=1)(
            lambda model, settings: Engine(model, settings, on_tokens=self.on_tokens)
        )

    @cached_property
    def _rollouts(self) -> Callable[[str, int], Sequence[tuple[int, TokenIds, bool]]]:
        """Returns a question's rollouts as (prefix length, all ids, success)."""

        @lru_cache(maxsize=1)
        def read(run_id: str, index: int) -> Sequence[tuple[int, TokenIds, bool]]:
            assert self.origins.warehouse is not None
            columns = "question_index, prefix_token_ids as prefix, token_ids, success"
            rows = run_rows(self.origins.warehouse, run_id, "rollouts", columns, unit=index)
            return [
                (len(row["prefix"]), (*row["prefix"], *row["token_ids"]), row["success"])
                for row in rows
                if row["question_index"] == index
            ]

        return read


def _reads_as(model: LanguageModel, context: TokenIds, token_id: int) -> str | None:
    """Return a token's text after `context`, or None if it is only part of a character."""
    text = decode_after(model.tokenizer, context, token_id)
    return text if text and "\ufffd" not in text else None


def _prompt_of(event: CausalReasoningEvent, model: LanguageModel, context: TokenIds) -> TokenIds:
    prompt = prompt_within(model.tokenizer, context, event.query or "")
    if prompt is None:
        raise UnverifiableError("its context does not hold its question")
    return prompt


def _check_room(engine: Engine, prompt: TokenIds, context: TokenIds) -> None:
    budget, window = engine.settings.max_new_tokens, engine.model.context_window
    if len(context) - len(prompt) >= budget:
        raise NoPartnerError("its context is past --max-new-tokens")
    if window is not None and len(prompt) + budget > window:
        raise NoPartnerError("its prompt and --max-new-tokens do not fit the model's window")
