"""The rows of what is measured inside a model. Each has the columns of its table in `tables.py`."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, kw_only=True)
class Track:
    """How one layer's lens reads one token along a trace."""

    table: ClassVar[str] = "tracks"
    run_id: str
    question_index: int
    trace_id: str
    role: str
    text: str
    """The answer or the word that the token stands for."""
    token_id: int
    label: str
    layer: int
    written_at: int
    """The index of the token at which the trace first writes its own answer, or else its end."""
    positions: tuple[int, ...]
    probs: tuple[float, ...]
    ranks: tuple[int, ...]
    rival_probs: tuple[float, ...]
    """The highest of the question's other answers."""


@dataclass(frozen=True, kw_only=True)
class LensTest:
    """One layer's part in a permutation test. Its p-value allows for all the others."""

    table: ClassVar[str] = "lens_tests"
    run_id: str
    test: str
    layer: int
    token_id: int | None
    label: str | None
    questions: int
    traces: int
    effect: float
    p_value: float


@dataclass(frozen=True, kw_only=True)
class ProbeError:
    """The mean squared errors on a held-out question's curves, by what each prediction knew."""

    table: ClassVar[str] = "probe_errors"
    run_id: str
    question_index: int
    layer: int
    of_mean: float
    of_position: float
    of_baseline: float
    of_control: float
    of_states: float
    of_probe: float


@dataclass(frozen=True, kw_only=True)
class Direction:
    """The mean difference between a search's pivots and their rivals, at one block's output."""

    table: ClassVar[str] = "directions"
    run_id: str
    layer: int
    vector: tuple[float, ...]
    ref_norm: float


@dataclass(frozen=True, kw_only=True)
class SteeringTrial:
    """One question's outcomes under one setting. With `purpose`, its index finds its rollouts."""

    table: ClassVar[str] = "steering_trials"
    run_id: str
    question_index: int
    dataset_item_id: str
    split: str
    kind: str
    direction: int
    layer: int | None
    strength: float
    is_chosen: bool
    purpose: str
    samples: int
    successes: int
    answered: int
    kl: float | None


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """A sentence, and the mean ln KL at each later one when it is masked."""

    table: ClassVar[str] = "suppressions"
    run_id: str
    trace_id: str
    sentence_index: int
    token_start: int
    token_end: int
    log_kls: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class HeadScores:
    """A head's mean attention to each sentence of a trace, from those four or more later."""

    table: ClassVar[str] = "head_scores"
    run_id: str
    trace_id: str
    layer: int
    head: int
    scores: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class LoopLens:
    """What a lens reads from one block of a looped model, at one example's answer position."""

    table: ClassVar[str] = "loop_lens"
    run_id: str
    example_id: str
    loop_index: int
    layer: int
    prediction: str
    """Among the allowed answers, as the probabilities are."""
    top_token: str | None
    """In the whole vocabulary."""
    final_prob: float
    intermediate_prob: float | None


Inside = (
    Track | LensTest | ProbeError | Direction | SteeringTrial | Suppression | HeadScores | LoopLens
)
