"""`CausalReasoningEvent` and its kinds."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pts.errors import PtsError, brief
from pts.schema.scales import is_a_readout, is_cosine
from pts.schema.values import Count, Finite, Index, Probability, Seed, SignedUnit, now

SCHEMA_VERSION = "1.0"
EVENT_TOKEN = "pivotal_token"
EVENT_SENTENCE = "thought_anchor"
EVENT_LATENT = "latent_metatoken"
EVENT_SPAN = "decisive_span"
EVENT_FORK = "answer_fork"
EMITTED = (EVENT_TOKEN, EVENT_SENTENCE, EVENT_SPAN)
"""The kinds on the scale of `prob_delta`."""
MEASURED = (*EMITTED, EVENT_FORK)

EventType = Literal[
    "pivotal_token",
    "thought_anchor",
    "decisive_span",
    "answer_fork",
    "latent_metatoken",
    "readout",
    "transition",
]
Granularity = Literal["token", "sentence", "span", "fork", "latent", "loop"]
Loop = Annotated[int, Field(ge=1, lt=2**31)]

EFFECT_FIELDS = ("prob_before", "prob_after", "prob_delta", "is_positive")


class CausalReasoningEvent(BaseModel):
    """One measurement of one place in a model's reasoning. What nobody measured is None."""

    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, use_attribute_docstrings=True, defer_build=True
    )

    event_id: str = Field(min_length=1)
    event_type: EventType
    granularity: Granularity
    visibility: Literal["emitted", "latent"]
    model_id: str | None
    task_type: str | None = "generic"
    query: str | None
    """The question, as the dataset has it."""
    context: str = ""
    """The text before the event; for a latent event, up to and including the token read."""
    label: str
    """The token, sentence, stretch of text, metatoken or prediction."""
    score: Finite | None = None
    """Its meaning depends on the kind, so no table or view has it."""
    search_method: str | None = None
    schema_version: str = SCHEMA_VERSION
    dataset_id: str | None = None
    dataset_item_id: str | None = None
    position: Index | None = None
    """An index in the frame that `position_frame` names."""
    token_id: Index | None = None
    layer: Index | None = None
    """The block whose output was read, from 0."""
    layer_name: str | None = None
    prob_before: Probability | None = None
    prob_after: Probability | None = None
    prob_delta: SignedUnit | None = None
    is_positive: bool | None = None
    """For a finding of a search, the direction that it confirmed, whatever `prob_delta` says."""
    confidence: Finite | None = None
    intervention_type: str | None = None
    readout_method: str | None = None
    category: str | None = None
    tags: list[str] = Field(default_factory=list)
    parent_event_id: str | None = None
    linked_event_ids: list[str] = Field(default_factory=list)
    precedes_event_ids: list[str] = Field(default_factory=list)
    follows_event_ids: list[str] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)
    timestamp: str | None = Field(default_factory=now)
    """ISO 8601."""

    run_id: str | None = None
    """The run that stored the event."""
    origin_run_id: str | None = None
    """Set on an imported event: the run that its file named, or "" if it named none."""
    trace_id: str | None = None
    context_end: Count | None = None
    """The length of `context`, in characters of the trace's text."""

    @model_validator(mode="after")
    def _keep_to_own_scale(self) -> Self:
        # Writing to __dict__ fills a field without running this validator again.
        values = self.__dict__
        kind = values["event_type"]
        expected = _GRANULARITY_AND_VISIBILITY[kind]
        if (values["granularity"], values["visibility"]) != expected:
            raise ValueError(f"a {kind} has granularity {expected[0]} and visibility {expected[1]}")
        if kind in EMITTED:
            _fill_effect(values, given=self.__pydantic_fields_set__)
            return self
        for name in EFFECT_FIELDS:
            if values[name] is not None:
                raise ValueError(
                    f"a {kind} cannot have {name}: nothing measured its effect on success"
                )
        if kind == EVENT_LATENT:
            _check_readout(values["score"], values["readout_method"])
        return self

    @property
    def position_frame(self) -> Literal["token", "offset", "sentence", "loop"]:
        """What `position` counts. Positions in different frames are never comparable."""
        if self.event_type == EVENT_LATENT:
            is_offset = self.position is not None and self.position < 0
            return "offset" if is_offset else "token"
        own = self.granularity
        return own if own == "sentence" or own == "loop" else "token"

    @property
    def is_contradicted(self) -> bool:
        """Whether a search found it, and its estimate does not go the way that was confirmed."""
        if self.trace_id is None or self.is_positive is None or self.prob_delta is None:
            return False
        return self.prob_delta <= 0 if self.is_positive else self.prob_delta >= 0

    @property
    def is_set_aside(self) -> bool:
        """Whether it is left out of rankings and exports: contradicted, or resting on forcing."""
        return self.is_contradicted or bool(self.__dict__.get("rests_on_forcing"))

    @property
    def effect_size(self) -> float | None:
        """What effects are ranked and thresholded by: |prob_delta|, or 0 if it is set aside."""
        if self.prob_delta is None:
            return None
        return 0.0 if self.is_set_aside else abs(self.prob_delta)

    @property
    def fork_size(self) -> float | None:
        """The same for a fork, on its own scale: |answer_delta|, or 0 if it is set aside."""
        return None

    @property
    def readout_score(self) -> float | None:
        """The probability that a lens gave this metatoken."""
        is_probability = self.event_type == EVENT_LATENT and not is_cosine(self.readout_method)
        return self.score if is_probability else None

    @property
    def readout_cosine(self) -> float | None:
        is_latent = self.event_type == EVENT_LATENT
        return self.score if is_latent and is_cosine(self.readout_method) else None

    def to_dict(self) -> dict[str, Any]:
        """Return a deep copy of the fields, as a JSONL line has them.

        Fields that codelion/pts lacks appear only when set. `run_id` names the run that made
        the measurement, which for an imported event is the one that its file named.
        """
        values = dict(self.__dict__)
        origin = values.pop("origin_run_id")
        values["run_id"] = self.run_id if origin is None else origin or None
        return {
            name: copy.deepcopy(value) if isinstance(value, list | dict) else value
            for name, value in values.items()
            if value is not None or name in _ALWAYS_WRITTEN
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "CausalReasoningEvent":
        """Build the kind that `event_type` names. Unknown keys move into `metadata`."""
        name = data.get("event_type")
        kind = EVENT_KINDS.get(name) if isinstance(name, str) else None
        if kind is None:
            raise PtsError(f"event_type is {brief(name)}, not one of {', '.join(EVENT_KINDS)}")
        known = FIELD_NAMES[kind]
        if data.keys() <= known:
            return kind.model_validate(data)
        fields = {key: value for key, value in data.items() if key in known}
        metadata = fields.get("metadata") or {}
        if isinstance(metadata, dict):
            fields["metadata"] = {k: v for k, v in data.items() if k not in known} | metadata
        return kind.model_validate(fields)

    def link_to(self, other_id: str, precedes: bool = False, follows: bool = False) -> None:
        for wanted, ids in (
            (True, self.linked_event_ids),
            (precedes, self.precedes_event_ids),
            (follows, self.follows_event_ids),
        ):
            if wanted and other_id not in ids:
                ids.append(other_id)


def _fill_effect(values: dict[str, Any], *, given: set[str]) -> None:
    before, after = values["prob_before"], values["prob_after"]
    if "prob_delta" not in given and before is not None and after is not None:
        values["prob_delta"] = after - before
    delta = values["prob_delta"]
    if "is_positive" not in given and delta is not None:
        values["is_positive"] = delta > 0
    if values["score"] is None or "score" not in given:
        values["score"] = abs(delta or 0.0)


def _check_readout(score: float | None, method: str | None) -> None:
    if not is_a_readout(score, method):
        scale = "a cosine" if is_cosine(method) else "a probability"
        raise ValueError(f"the score of a {method or 'lens'} readout is {scale}, not {score}")


class MeasuredEvent(CausalReasoningEvent):
    """Text that the model wrote, with rollouts from either side of it."""

    visibility: Literal["emitted"] = "emitted"
    n_before: Count | None = None
    """The number of rollouts from before it."""
    n_after: Count | None = None
    delta_low: SignedUnit | None = None
    """With `delta_high`, a 95% interval for `prob_delta`, or for `answer_delta`."""
    delta_high: SignedUnit | None = None
    part: Literal["thought", "reply"] | None = None
    """Where in its trace it lies."""
    forced_before: Probability | None = None
    """The share of the rollouts from before it that were cut off and made to answer."""
    forced_after: Probability | None = None
    rests_on_forcing: bool | None = None
    """Whether a difference in that share could be all of the effect."""


class EmittedEvent(MeasuredEvent):
    """Text that the model wrote, with its measured effect on P(success)."""


class PivotalTokenEvent(EmittedEvent):
    """A token that moved P(success). `position` is its index, prompt included."""

    event_type: Literal["pivotal_token"] = "pivotal_token"
    granularity: Literal["token"] = "token"
    token_prob: Probability | None = None
    """The chance that the sampler gave this token, after temperature and truncation."""


class ThoughtAnchorEvent(EmittedEvent):
    """A sentence that moved P(success). `position` is its index among the trace's sentences."""

    event_type: Literal["thought_anchor"] = "thought_anchor"
    granularity: Literal["sentence"] = "sentence"
    token_start: Count | None = None
    """The sentence is `token_ids[token_start:token_end]` of its trace."""
    token_end: Count | None = None


class DecisiveSpanEvent(EmittedEvent):
    """A stretch that moved P(success), where no single step in it is shown to have."""

    event_type: Literal["decisive_span"] = "decisive_span"
    granularity: Literal["span"] = "span"
    token_start: Count
    """It is `token_ids[token_start:token_end]` of its trace. `position` is its start."""
    token_end: Count


class AnswerForkEvent(MeasuredEvent):
    """A step or a stretch that moved the chance of one final answer, right or wrong."""

    event_type: Literal["answer_fork"] = "answer_fork"
    granularity: Literal["fork"] = "fork"
    token_start: Count
    """It is `token_ids[token_start:token_end]` of its trace. `position` is its start."""
    token_end: Count
    answer: str
    """In its commonest spelling."""
    canonical_answer: str | None = None
    """As the `rollouts` view names all its spellings."""
    answer_before: Probability | None = None
    answer_after: Probability | None = None
    answer_delta: SignedUnit
    is_gain: bool
    """The direction that the search confirmed, whatever `answer_delta` says."""

    @property
    def is_contradicted(self) -> bool:
        return self.answer_delta <= 0 if self.is_gain else self.answer_delta >= 0

    @property
    def fork_size(self) -> float:
        return 0.0 if self.is_set_aside else abs(self.answer_delta)


class LatentMetatokenEvent(CausalReasoningEvent):
    """A token that a lens reads from a hidden state. No effect on success was measured."""

    event_type: Literal["latent_metatoken"] = "latent_metatoken"
    granularity: Literal["latent"] = "latent"
    visibility: Literal["latent"] = "latent"
    readout_surprise: Finite | None = None
    """How many standard deviations its score is above that token's usual one at that layer."""
    is_shared: bool | None = None
    """Whether every trace of its question passes through the state that it was read from."""


class LoopEvent(CausalReasoningEvent):
    """A looped model's state on one example. Correctness is by argmax; margins are raw logits."""

    granularity: Literal["loop"] = "loop"
    visibility: Literal["latent"] = "latent"
    condition: str | None = None
    split: str | None = None
    family: str | None = None
    example_id: str
    cluster_id: str | None = None
    """Shared by examples that are not independent, such as the questions of one world."""
    seed: Seed | None = None
    task_depth: Count | None = None
    settled_from_loop: Loop | None = None
    """The loop from which the right answer no longer changes; None for a continuing task."""
    initial_state: str | None = None
    loop_index: Loop
    prediction: str
    final_target: str
    final_correct: bool
    final_margin: Finite | None = None
    """The final target's logit minus the best other allowed answer's."""


class ReadoutEvent(LoopEvent):
    """A model's answer after one loop."""

    event_type: Literal["readout"] = "readout"
    intermediate_target: str | None = None
    """The right answer after this many steps; None once the task's steps are done."""
    intermediate_correct: bool | None = None
    intermediate_margin: Finite | None = None
    intermediate_loss: Finite | None = None
    final_loss: Finite | None = None
    """The final target's negative log-probability among the allowed answers."""
    final_brier: Finite | None = None
    """The squared error of those probabilities, summed over the answers: from 0 to 2."""
    is_output: bool | None = None
    """For a model that always makes the same number of loops, whether this is its last."""
    target_rank: Loop | None = None
    predicted_margin: Finite | None = None
    """The best logit minus the second best, which needs no label."""
    answer_entropy: Finite | None = None
    stop_probability: Probability | None = None
    state_norm: Finite | None = None
    update_norm: Finite | None = None
    state_cosine: Finite | None = None
    stopped: bool | None = None
    """In a run that stops early, whether the policy fired here; None in a full sweep."""
    latency_seconds: Finite | None = None
    """On the last readout of a run that stops early."""
    valid_answer: bool | None = None
    """Where a run gives one answer per example, whether it was an allowed one."""
    truncated: bool | None = None
    r_prediction: str | None = None
    """The answer of a direct head, which reads the looped state and skips the coda."""
    r_intermediate_loss: Finite | None = None
    rule_table: str | None = None
    """For an imported pointer task, which has no prompt: where A to Z lead, by its seed."""


class TransitionEvent(LoopEvent):
    """The readouts at `loop_index` and at the loop after it."""

    event_type: Literal["transition"] = "transition"
    next_prediction: str
    next_final_correct: bool
    next_final_margin: Finite | None = None


EVENT_KINDS: dict[str, type[CausalReasoningEvent]] = {
    EVENT_TOKEN: PivotalTokenEvent,
    EVENT_SENTENCE: ThoughtAnchorEvent,
    EVENT_SPAN: DecisiveSpanEvent,
    EVENT_FORK: AnswerForkEvent,
    EVENT_LATENT: LatentMetatokenEvent,
    "readout": ReadoutEvent,
    "transition": TransitionEvent,
}
_GRANULARITY_AND_VISIBILITY = {
    name: (kind.model_fields["granularity"].default, kind.model_fields["visibility"].default)
    for name, kind in EVENT_KINDS.items()
}
FIELD_NAMES = {kind: frozenset(kind.model_fields) for kind in EVENT_KINDS.values()}
_ALWAYS_WRITTEN = frozenset(CausalReasoningEvent.model_fields) - {
    "run_id",
    "origin_run_id",
    "trace_id",
    "context_end",
}
