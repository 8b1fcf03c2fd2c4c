"""The rows stored beside events. Each class has the columns of its table in `tables.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Literal

from pts.schema.inside import Inside

FinishReason = Literal["stop", "length"]
SearchStatus = Literal["resolved", "unresolved", "unchecked"]
Conclusion = Literal["explained", "still", "unresolved"]
Ruling = Literal["confirmed", "rejected", "undecided", "selected", "narrowed"]
Design = Literal["matched_controls", "among_pivots"]
Status = Literal["running", "complete", "stopped", "interrupted", "failed"]
TraceSource = Literal["sampled", "greedy", "given"]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What a run did, and what it would take to do it again."""

    run_id: str
    kind: str
    source_run_id: str | None = None
    command: str | None = None
    model_id: str | None = None
    model_revision: str | None = None
    dataset_id: str | None = None
    data_hash: str | None = None
    grader: str | None = None
    seed: int | None = None
    device: str | None = None
    hardware: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    threads: int | None = None
    sampler_path: str | None = None
    code_revision: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunRecord(Manifest):
    """A change of a run's status, with the manifest of the attempt that made it."""

    table: ClassVar[str] = "runs"
    status: Status
    error: str | None
    recorded_at: datetime


@dataclass(frozen=True, kw_only=True)
class RunLabel:
    """What a user has said of a run. Its last revision holds."""

    table: ClassVar[str] = "run_labels"
    run_id: str
    revision: int
    recorded_at: datetime
    name: str | None
    tags: Sequence[str]
    is_retracted: bool
    reason: str | None
    dependents: Sequence[str]
    """The runs whose rows refer to a retracted run's, and so go with it."""


@dataclass(frozen=True, kw_only=True)
class QuestionRecord:
    """A question that a run has finished with. Resuming starts at the first without one."""

    table: ClassVar[str] = "questions"
    run_id: str
    question_index: int
    dataset_item_id: str
    query: str
    answers: tuple[str, ...]
    grader: str | None
    prompt_length: int | None
    skip_reason: str | None
    history: Sequence[Mapping[str, str]] | None = None
    """The chat messages before `query`, each with its role and content."""
    source_id: str | None = None
    """The id that the dataset gives the question."""
    source_fields: Mapping[str, Any] | None = None
    """The record's other columns."""
    max_new_tokens: int | None = None
    """The budget of its rollouts."""
    stops: tuple[str, ...] | None = None
    """Texts that end a response, as its trace's log had them."""


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """One sampled continuation of a prefix, graded together with the prefix's generated part."""

    table: ClassVar[str] = "rollouts"
    run_id: str
    question_index: int
    prefix_id: str
    purpose: str
    """Its series. The `rollouts` view lists those of a search."""
    sample_index: int
    seed: int
    prompt_length: int
    prefix_token_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    token_probs: tuple[float, ...]
    text: str | None = None
    """That of `token_ids`, so that reading a rollout takes no tokenizer."""
    answer: str | None
    canonical_answer: str | None = None
    success: bool | None
    finish_reason: FinishReason
    forced_text: str | None = None
    """What closed it after it was cut off, and what the model then wrote."""
    judge_reply: str | None = None
    sampled_tokens: int | None = None
    """What it cost, with its forced answer and its judge's reply, and less any head start."""


@dataclass(frozen=True, kw_only=True)
class Trace:
    """One whole answer that was searched. `token_ids` and `text` include the prompt."""

    table: ClassVar[str] = "traces"
    trace_id: str
    run_id: str
    question_index: int
    generation_index: int
    query: str
    token_ids: tuple[int, ...]
    prompt_length: int
    text: str
    token_offsets: tuple[int, ...]
    """Generated token `i` is `text[token_offsets[i]:token_offsets[i + 1]]`."""
    token_probs: tuple[float, ...]
    """The sampler's probability of each generated token."""
    answer: str | None
    success: bool | None
    finish_reason: FinishReason
    seed: int
    source: TraceSource | None = None
    is_forced: bool | None = None
    source_id: str | None = None
    source_fields: Mapping[str, Any] | None = None
    step_starts: tuple[int, ...] | None = None
    """The index in `token_ids` at which each of the user's steps begins."""
    mean_token_prob: float | None = None
    """With the next two, how likely a trace that was not sampled is."""
    mean_log_prob: float | None = None
    undrawable_tokens: int | None = None

    @cached_property
    def generated_ids(self) -> tuple[int, ...]:
        return self.token_ids[self.prompt_length :]

    @property
    def response_length(self) -> int:
        """The number of generated tokens, less the stop token."""
        return len(self.token_ids) - self.prompt_length - (self.finish_reason == "stop")

    def text_between(self, start: int, end: int) -> str:
        """Return the text of generated tokens `start` up to `end`."""
        return self.text[self.token_offsets[start] : self.token_offsets[end]]


@dataclass(frozen=True, kw_only=True)
class Search:
    """How the search of one trace ended, at one scale."""

    table: ClassVar[str] = "searches"
    run_id: str
    trace_id: str
    granularity: str
    status: SearchStatus
    success: bool | None
    """The trace's own outcome, by this run's grader."""
    rollouts: int | None
    expected_missed: float | None
    canonical_answer: str | None = None
    """Its own answer, likewise."""
    conclusion: Conclusion | None = None
    band: float | None = None
    move_chance: float | None = None
    """That its curve leaves every band of that width."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A candidate step or stretch, and the test that decided it. Its size is on its event."""

    table: ClassVar[str] = "decisions"
    run_id: str
    trace_id: str
    granularity: str
    token_start: int
    token_end: int
    sign: int
    verdict: Ruling
    pairs: int | None
    successes_with: int | None
    successes_without: int | None
    e_value: float | None
    event_id: str | None
    before_prefix_id: str | None
    after_prefix_id: str | None
    canonical_answer: str | None = None
    """The answer whose chance it moves, or None for success."""
    is_span: bool | None = None
    sentence_category: str | None = None
    """For a finding, that of the sentence which holds its middle, or "stop"."""


@dataclass(frozen=True, kw_only=True)
class SuccessCurve:
    """P(success) along a trace. Item `i` of each list is for its first `i` generated tokens."""

    table: ClassVar[str] = "curves"
    run_id: str
    trace_id: str
    probs: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    samples: tuple[int, ...]
    successes: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class AnswerCurve:
    """The chance of one final answer along a trace, or with None of all the rare ones."""

    table: ClassVar[str] = "answer_curves"
    run_id: str
    trace_id: str
    answer_index: int
    answer: str | None
    canonical_answer: str | None
    probs: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Sentence:
    """A sentence of a trace and, if it was measured, the batches from before and after it."""

    table: ClassVar[str] = "sentences"
    run_id: str
    trace_id: str
    sentence_index: int
    token_start: int
    token_end: int
    before_prefix_id: str | None = None
    after_prefix_id: str | None = None
    purpose: str | None = None
    samples: int | None = None
    resampled: tuple[str, ...] | None = None
    """What each rollout from before it wrote in its place, by sample index."""
    cosines: tuple[float, ...] | None = None
    matches_before: tuple[int, ...] | None = None
    """For each later sentence, how many rollouts from before this one hold a match."""
    matches_after: tuple[int, ...] | None = None
    closest_cosines: tuple[float, ...] | None = None
    """For each rollout from before it, that of the likest sentence from its place on."""


@dataclass(frozen=True, kw_only=True)
class ForcedPoint:
    """A sentence of a trace, after which the model was stopped and made to answer."""

    table: ClassVar[str] = "forced_points"
    run_id: str
    trace_id: str
    sentence_index: int
    token_start: int
    token_end: int
    prefix_id: str


@dataclass(frozen=True, kw_only=True)
class Link:
    """A heuristic edge between two events. Its strength is not a measured effect."""

    table: ClassVar[str] = "links"
    run_id: str
    source_event_id: str
    target_event_id: str
    link_type: str
    strength: float
    evidence: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Window:
    """What a lens read before a pivot, or before a control token of a pivot's category."""

    table: ClassVar[str] = "windows"
    run_id: str
    question_index: int
    passage_index: int
    """Which of the question's distinct traces it is in."""
    position: int
    category: str
    event_id: str | None
    latents: int
    matches: int


@dataclass(frozen=True, kw_only=True)
class LinkTest:
    """The permutation test of one run's latent events, by one model and readout method."""

    table: ClassVar[str] = "link_tests"
    run_id: str
    latent_run_id: str | None
    model_id: str | None
    readout_method: str | None
    design: Design
    questions: int
    pivots: int
    windows: int
    match_rate: float | None
    control_rate: float | None
    lift: float | None
    lift_low: float | None
    lift_high: float | None
    p_value: float | None
    permutations: int


@dataclass(frozen=True, kw_only=True)
class Intervention:
    """The outcomes with a latent event's direction edited, untouched, and edited at random."""

    table: ClassVar[str] = "interventions"
    run_id: str
    event_id: str
    mode: str
    strength: float
    token_index: int
    state_norm: float
    edit_norm: float
    samples: int
    """In each condition."""
    successes_untouched: int
    successes_edited: int
    successes_random: tuple[int, ...]
    truncated: int
    delta_low: float
    delta_high: float
    excess_low: float
    excess_high: float
    question_index: int | None = None
    """That of its rollouts."""


@dataclass(frozen=True, kw_only=True)
class Pair:
    """A finding's partner in a preference pair, or the reason that it has none."""

    table: ClassVar[str] = "pairs"
    run_id: str
    question_index: int
    """That of its rollouts."""
    event_id: str
    reason: str | None = None
    label: str | None = None
    token_id: int | None = None
    prob: float | None = None
    pivot_prob: float | None = None
    confirmed_with: dict[str, str | None] | None = None
    context_ids: tuple[int, ...] | None = None
    pivot_ids: tuple[int, ...] | None = None
    partner_ids: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The outcomes from two versions of a stored trace, or the reason that there are none."""

    table: ClassVar[str] = "experiments"
    run_id: str
    question_index: int
    """That of its rollouts."""
    experiment_index: int
    name: str | None
    source_run_id: str
    trace_id: str
    event_id: str | None
    edit: str | None
    token_start: int
    token_end: int
    reason: str | None = None
    lead_text: str | None = None
    """The last few tokens before the place. The next two are each version from there on."""
    before_text: str | None = None
    after_text: str | None = None
    before_prefix_id: str | None = None
    after_prefix_id: str | None = None
    canonical_answer: str | None = None
    """The answer that is a hit, or None for success."""
    samples: int | None = None
    hits_before: int | None = None
    hits_after: int | None = None
    forced_before: int | None = None
    forced_after: int | None = None
    rests_on_forcing: bool | None = None
    delta_low: float | None = None
    delta_high: float | None = None
    hits_at_start: int | None = None
    """With `visits`, of the rollouts from the bare prompt. Only one with no edit has these four."""
    visits: int | None = None
    written: int | None = None
    """The rollouts from before the place that wrote its text."""
    hits_otherwise: int | None = None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One answer of a sample bank, as the model wrote it. Nothing here depends on a grader."""

    table: ClassVar[str] = "samples"
    run_id: str
    question_index: int
    sample_index: int
    condition: dict[str, str | None]
    seed: int
    prompt_token_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    token_probs: tuple[float, ...]
    text: str
    finish_reason: FinishReason


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What the grader, each hard gate and each diagnostic made of a stored sample."""

    table: ClassVar[str] = "assessments"
    run_id: str
    question_index: int
    sample_index: int
    answer: str | None
    success: bool | None
    gates: dict[str, bool]
    diagnostics: dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class Reject:
    """Input that could not be used, kept as it was."""

    table: ClassVar[str] = "rejects"
    run_id: str
    record_index: int
    file: str
    line: int | None
    reason: str
    raw: str


@dataclass(frozen=True, kw_only=True)
class Membership:
    """A further arrival of a stored event, with the fields in which it differed."""

    table: ClassVar[str] = "memberships"
    run_id: str
    record_index: int
    event_id: str
    fields: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The sampler's probability of an imported pivot, or the reason that it cannot be had."""

    table: ClassVar[str] = "audits"
    run_id: str
    event_id: str
    token_prob: float | None
    threshold: float
    reason: str | None


Record = (
    RunRecord
    | RunLabel
    | QuestionRecord
    | Rollout
    | Trace
    | Search
    | Decision
    | SuccessCurve
    | AnswerCurve
    | Sentence
    | ForcedPoint
    | Link
    | Window
    | LinkTest
    | Intervention
    | Pair
    | Experiment
    | Sample
    | Assessment
    | Reject
    | Membership
    | Audit
    | Inside
)
