"""What a job asks of whatever samples. Nothing here needs torch.

`--backend NAME` is the subclass of `Backend` that the module `pts.runners.backends.NAME` defines.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeVar

from pts.errors import PtsError
from pts.runners import backends
from pts.runners.discovery import subclass_in
from pts.runners.observer import Observer
from pts.runners.settings import USUAL_ORDER, BackendSettings, Cut, SamplingSettings
from pts.schema.ids import derive_seed
from pts.schema.records import FinishReason

_T = TypeVar("_T")

TokenIds = tuple[int, ...]
Ability = Literal["hidden states", "edits of activations"]
Run = Mapping[str, Any]
"""A row of `runs`, or the fields of a manifest."""

UNKNOWN_PROB = 0.0
"""Stands for a probability that is not known. It bounds nothing, and views show null."""

PLANNED_TOKENS = 512
"""Under an automatic budget, a batch size is for rollouts of this length."""

_BATCHES_IN_A_CALL = 4
"""A sampler refills its batch from the rest of a call. A kill loses the call in flight."""


@dataclass(frozen=True)
class Prefix:
    """The prompt and the first `length` tokens of a generated `trace`.

    The rest of the trace never reaches the model's output. It lets all the prefixes of one trace
    share one prefill.
    """

    trace: TokenIds = ()
    length: int = 0

    @property
    def generated_ids(self) -> TokenIds:
        return self.trace[: self.length]


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the outputs of some blocks. Requests with different ones share a batch."""

    adds: Mapping[int, Any]
    """By block, a [width] vector."""
    ablates: Mapping[int, Any] = field(default_factory=dict)
    """By block, orthonormal [directions, width], which are projected out first."""
    position: int | None = None
    """The only one that it applies at, counting the prompt. None is every position."""


@dataclass(frozen=True, eq=False)
class Request:
    prompt: TokenIds
    prefix: Prefix
    seed: int
    sampling: SamplingSettings
    edit: Edit | None = None
    needs_probs: bool = False
    """Whether its tokens' probabilities are worth a cost, as they are for a trace."""
    suffix: TokenIds = ()
    """Text that is put in the model's mouth after the prefix. It takes none of the room."""
    backend: "Backend | None" = None
    """If it is not for the run's own."""
    preview: "Callable[[Completion], object] | None" = None

    @property
    def context(self) -> TokenIds:
        return self.prompt + self.prefix.generated_ids + self.suffix

    @property
    def room(self) -> int:
        assert self.sampling.max_new_tokens is not None
        return self.sampling.max_new_tokens - self.prefix.length

    def after(self, generated: TokenIds, room: int) -> "Request":
        """Return a request for more, after all that its rollout has generated."""
        is_shared = len(generated) == self.prefix.length
        prompt, prefix = (
            (self.prompt, self.prefix) if is_shared else (self.prompt + generated, Prefix())
        )
        sampling = self.sampling.model_copy(update={"max_new_tokens": prefix.length + room})
        return Request(prompt, prefix, derive_seed(self.seed, len(generated)), sampling, self.edit)


class Completion(NamedTuple):
    token_ids: Sequence[int]
    """The tokens after the prefix, with the stop token if there was one."""
    token_probs: Sequence[float]
    """The probability of each, after temperature and truncation, or `UNKNOWN_PROB`."""
    finish_reason: FinishReason


class Scores(NamedTuple):
    """Of each token of a text."""

    probs: Sequence[float]
    """The sampler's, which is 0 for a token that it could not draw."""
    log_probs: Sequence[float]
    """The model's own."""


Asking = Generator[Request, Completion, _T]
"""Work that makes requests, one after another."""
Preview = Callable[[Request, Completion], object]
"""May hear of a completion before its batch has ended. What it raises ends the batch."""


class Model(Protocol):
    """What every backend knows of its model."""

    @property
    def model_id(self) -> str: ...
    @property
    def tokenizer(self) -> Any: ...
    @property
    def revision(self) -> str: ...
    @property
    def stop_ids(self) -> frozenset[int]: ...
    @property
    def context_window(self) -> int | None: ...


class Backend:
    """A subclass sets `model`, and defines `sample`, or else `submit` and `collect`.

    Every request has room for a token, and its prefix has not stopped.
    """

    abilities: ClassVar[frozenset[Ability]] = frozenset()
    is_lockstep: ClassVar[bool] = True
    """Whether a completion depends on its batch, so that batches must depend on the run alone."""

    model: Model

    def __init__(self, settings: BackendSettings, observer: Observer) -> None:
        self.settings, self.observer = settings, observer
        self.batch_size, self.planned_tokens = 1, PLANNED_TOKENS
        """The driver sets these to the run's. A batch holds so many rollouts of so many tokens."""
        self.has_slow_previews = False
        """Whether grading may wait on something, and so had better overlap with sampling."""
        self._waiting: dict[tuple[bool, SamplingSettings], list[Request]] = {}

    def identity(self, runs: Sequence[Run]) -> dict[str, Any]:
        """Return what of it affects results. It may know its model again from one of `runs`."""
        return {"model_revision": self.model.revision, "backend": self.settings.backend}

    def runtime(self, sampling: SamplingSettings) -> dict[str, Any]:
        """Return the manifest's fields that say where sampling happens."""
        return {"hardware": self.settings.backend}

    def usual_batch_size(self, sampling: SamplingSettings, longest_prompt: int) -> int:
        return 64

    def truncation_order(self, sampling: SamplingSettings) -> tuple[Cut, ...]:
        """Return the order in which it would truncate. It refuses settings that it would alter."""
        return sampling.truncation_order or USUAL_ORDER

    def sample(self, requests: Sequence[Request], preview: Preview) -> Sequence[Completion]:
        """Complete requests that share their distribution."""
        raise NotImplementedError

    def score(
        self, prompt: TokenIds, generated: TokenIds, sampling: SamplingSettings
    ) -> Scores | None:
        """Say how likely a text is, if it can."""
        return None

    def rows_for(self, requests: Sequence[Request]) -> int:
        """Return how many of these fit in a batch."""
        longest = max(self.planned_tokens, *(r.prefix.length + r.room for r in requests))
        return max(1, self.batch_size * self.planned_tokens // longest)

    def submit(self, request: Request, *, follows: bool = False) -> None:
        """One that `follows` an earlier one up goes before the others."""
        distribution = request.sampling.model_copy(update={"max_new_tokens": None})
        self._waiting.setdefault((follows, distribution), []).append(request)

    def collect(self, preview: Preview) -> list[tuple[Request, Completion]]:
        """Wait for some of the submitted requests. What it returns is committed together."""
        kind, waiting = max(self._waiting.items(), key=lambda item: item[0][0])
        call = waiting[: self.rows_for(waiting) * _BATCHES_IN_A_CALL]
        # Each distinct prompt and edit is held for the whole call.
        prompts, free = (
            set[tuple[TokenIds, Edit | None]](),
            self.batch_size * max(self.planned_tokens, PLANNED_TOKENS) // 2,
        )
        for number, request in enumerate(call):
            free -= len(request.prompt) * ((request.prompt, request.edit) not in prompts)
            prompts.add((request.prompt, request.edit))
            if free < 0 and len(prompts) > 1:
                call = call[:number]
                break
        del waiting[: len(call)]
        if not waiting:
            del self._waiting[kind]
        completions = self.sample(call, preview)
        if len(completions) != len(call):
            raise PtsError(f"the sampler returned {len(completions)} of {len(call)} completions")
        return list(zip(call, completions, strict=True))

    def close(self) -> None:
        """Give up what is in flight."""
        self._waiting.clear()


def backend_named(name: str, needs: Mapping[Ability, str]) -> type[Backend]:
    """`needs` says what needs each ability."""
    found = subclass_in(backends, name, Backend)
    if found is None:
        raise PtsError(f"there is no --backend {name}; choose local or openai")
    for ability in needs.keys() - found.abilities:
        raise PtsError(
            f"{needs[ability]} needs local weights: --backend {name} has no {ability}. "
            "Search on the server, and then run `pts enrich` and the rest where the weights are"
        )
    return found
