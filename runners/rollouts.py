"""The rollouts of one unit of work. Each is sampled once, graded, stored, and then remembered.

Work that samples is a generator: `found = yield from rollouts.draw(...)` waits for the backend.
What it asks next then depends on the outcomes alone, and never on which of them came first.
"""

import hashlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from pts.ingest.questions import Question
from pts.runners.backend import Completion, Edit, Model, Prefix, Request, TokenIds
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.types import Grader, UnsuitableQuestionError, Verdict
from pts.runners.models.text import decode_after, response_text, thinking_opened_by
from pts.runners.settings import SamplingSettings
from pts.schema.ids import derive_seed, digest
from pts.schema.records import FinishReason, Record, Rollout

_T = TypeVar("_T")

Grade = Callable[[Sequence[int], str], Verdict]
"""Takes all that was generated after the prompt, and why it ended."""

STORED_COLUMNS = """prefix_id, purpose, sample_index, token_ids, answer, success, finish_reason,
    if(len(prefix_token_ids) = prompt_length, token_probs, []) as token_probs"""


class Key(NamedTuple):
    prefix_id: str
    purpose: str
    sample_index: int


@dataclass(slots=True, kw_only=True)
class Draw:
    """What is remembered of a rollout."""

    prefix: Prefix
    prefix_id: str
    purpose: str
    sample_index: int
    seed: int
    token_ids: Any
    """An array of those after the prefix, as far as `Rollouts.needed` keeps them."""
    token_probs: Sequence[float] = ()
    """Kept only for a trace."""
    answer: str | None
    success: bool | None
    finish_reason: FinishReason


@dataclass
class Ask:
    """What a unit waits for. The scheduler hands each completion to `receive`."""

    requests: Sequence[Request]
    receive: Callable[[Request, Completion], Record]
    preview: Callable[[Request, Completion], object]
    ready: Sequence[Record] = ()
    """Rollouts that took no sampling, and are yet to be stored."""
    commits: bool = False
    """Whether they must be on disk before the unit goes on."""


Steps = Generator[Ask, None, _T]


@dataclass(kw_only=True)
class Rollouts:
    """Each prefix has one series of rollouts for each purpose, and each rollout its own seed."""

    model: Model
    prompt: TokenIds
    sampling: SamplingSettings
    grade: Grade | None
    seed: int
    run_id: str
    number: int
    """Its unit's."""
    stored: pa.Table | None = None
    """The `STORED_COLUMNS` of an earlier attempt."""
    traces: int = 0
    """So many of the prompt's first rollouts are to be traces, and are kept whole."""
    needed: Callable[[Draw], int | None] = lambda draw: None
    """Says how many of a rollout's tokens to remember, if not all."""
    as_record: Callable[[Rollout], Record] | None = None
    """For a job that keeps them in a table of its own, and commits them before it reads them."""
    drawn: list[Draw] = field(default_factory=list)
    """Every rollout that has been asked for, in the order of its first asking."""
    seconds: float = 0
    """From each asking to its last answer, in all."""

    def __post_init__(self) -> None:
        self._series: dict[tuple[str, str], list[Draw]] = {}
        self._earlier = dict(_rows_by_key(self.stored))
        self.stored = None

    def draw(
        self,
        prefixes: Sequence[Prefix],
        count: int,
        purpose: str = "search",
        *,
        edit: Edit | None = None,
        just_one_token: bool = False,
    ) -> Steps[list[list[Draw]]]:
        """Return the first `count` rollouts of each prefix. One token alone is not graded."""
        names = [self._name(prefix) for prefix in prefixes]
        totals = [(prefix, name, count) for prefix, name in zip(prefixes, names, strict=True)]
        yield from self._extend(totals, purpose, edit, just_one_token)
        return [self._series[name, purpose][:count] for name in names]

    def draw_more(self, wishes: Iterable[tuple[Prefix, int]]) -> Steps[list[Draw]]:
        """Return so many rollouts of each prefix that nothing has seen yet."""
        known, named = len(self.drawn), ((p, self._name(p), count) for p, count in wishes)
        totals = [
            (p, name, n + len(self._series.get((name, "search"), ()))) for p, name, n in named
        ]
        yield from self._extend(totals, "search", None, False)
        return self.drawn[known:]

    def forget(self, needed: Callable[[Draw], int | None]) -> None:
        """Remember no more of any rollout than this, from now on."""
        self.needed = needed
        for draw in self.drawn:
            self._trim(draw)

    def _name(self, prefix: Prefix) -> str:
        return digest(self.prompt + prefix.generated_ids)

    def _extend(
        self,
        totals: Sequence[tuple[Prefix, str, int]],
        purpose: str,
        edit: Edit | None,
        just_one_token: bool,
    ) -> Steps[None]:
        wanted: dict[Key, Request] = {}
        for prefix, name, total in totals:
            sampling = self.sampling
            if just_one_token:
                sampling = sampling.model_copy(update={"max_new_tokens": prefix.length + 1})
            for index in range(len(self._series.setdefault((name, purpose), [])), total):
                key = Key(name, purpose, index)
                is_trace = not prefix.length and purpose == "search" and index < self.traces
                seed = derive_seed(self.seed, *key)
                wanted.setdefault(key, Request(self.prompt, prefix, seed, sampling, edit, is_trace))
        if wanted:
            answers = _Answers(self, wanted, None if just_one_token else self.grade)
            yield answers.ask()
            self.seconds += answers.seconds
            for draw in answers.draws():
                self.drawn.append(draw)
                self._series[draw.prefix_id, purpose].append(draw)

    def _trim(self, draw: Draw) -> None:
        if (count := self.needed(draw)) is not None:
            draw.token_ids = draw.token_ids[:count].copy()


class _Answers:
    """One ask's rollouts, as they come."""

    def __init__(self, rollouts: Rollouts, wanted: dict[Key, Request], grade: Grade | None) -> None:
        self._rollouts, self._grade = rollouts, grade
        self._keys = {request: key for key, request in wanted.items()}
        self._draws: dict[Request, Draw] = {}
        self._undecided: dict[Request, UnsuitableQuestionError] = {}
        self._asked_at, self.seconds = time.perf_counter(), 0.0

    def ask(self) -> Ask:
        rollouts, missing, ready = self._rollouts, [], []
        for request, key in self._keys.items():
            has_stopped = request.prefix.length and (
                request.prefix.trace[request.prefix.length - 1] in rollouts.model.stop_ids
            )
            if earlier := rollouts._earlier.pop(key, None):
                completion, verdict = earlier
                is_graded = verdict[0] is not None
                self._keep(request, completion, verdict if is_graded else None)
            elif has_stopped or request.room <= 0:
                ended = Completion((), (), "stop" if has_stopped else "length")
                ready.append(self.receive(request, ended))
            else:
                missing.append(request)
        return Ask(missing, self.receive, self._verdict, ready, bool(rollouts.as_record))

    def receive(self, request: Request, completion: Completion) -> Record:
        self.seconds = time.perf_counter() - self._asked_at
        rollouts, draw = self._rollouts, self._keep(request, completion, None)
        context: Any = np.array(request.context, np.int32)
        arrays: list[Any] = [np.asarray(completion[0], np.int32), np.asarray(completion[1], "f4")]
        rollout = Rollout(
            run_id=rollouts.run_id,
            question_index=rollouts.number,
            **self._keys[request]._asdict(),
            seed=request.seed,
            prompt_length=len(request.prompt),
            prefix_token_ids=context,
            token_ids=arrays[0],
            token_probs=arrays[1],
            text=decode_after(rollouts.model.tokenizer, context[-4:].tolist(), arrays[0].tolist()),
            answer=draw.answer,
            canonical_answer=canonical_answer(draw.answer),
            success=draw.success,
            finish_reason=completion.finish_reason,
        )
        return rollouts.as_record(rollout) if rollouts.as_record else rollout

    def draws(self) -> list[Draw]:
        """If the grader could not judge some, the first of them ends the unit."""
        for request in filter(self._undecided.__contains__, self._keys):
            raise self._undecided[request]
        return [self._draws[request] for request in self._keys]

    def _verdict(self, request: Request, completion: Completion) -> tuple[bool | None, str | None]:
        if self._grade and request not in self._undecided:
            generated = [*request.prefix.generated_ids, *np.asarray(completion[0], int).tolist()]
            try:
                return self._grade(generated, completion.finish_reason)
            except UnsuitableQuestionError as error:
                self._undecided[request] = error
        return None, None

    def _keep(
        self, request: Request, completion: Completion, verdict: tuple[Any, Any] | None
    ) -> Draw:
        success, answer = verdict or self._verdict(request, completion)
        # A resumed run reads probabilities as they are stored.
        probs = np.asarray(completion.token_probs if request.needs_probs else (), np.float32)
        draw = self._draws[request] = Draw(
            prefix=request.prefix,
            **self._keys[request]._asdict(),
            seed=request.seed,
            token_ids=np.asarray(completion.token_ids, np.int32),
            token_probs=tuple(probs.tolist()),
            answer=answer,
            success=success,
            finish_reason=completion.finish_reason,
        )
        self._rollouts._trim(draw)
        return draw


def _rows_by_key(table: pa.Table | None) -> Iterator[tuple[Key, tuple[Completion, Any]]]:
    """Token lists stay in Arrow's buffers: as Python's they would take ten times the memory."""
    if table is not None:
        rows = table.drop_columns(["token_ids", "token_probs"]).to_pylist()
        for row, ids, probs in zip(rows, table["token_ids"], table["token_probs"], strict=True):
            completion = Completion(
                ids.values.to_numpy(), probs.values.to_numpy(), row["finish_reason"]
            )
            key = Key(row["prefix_id"], row["purpose"], row["sample_index"])
            yield key, (completion, (row["success"], row["answer"]))


def grading_of(grader: Grader, question: Question, tokenizer: Any, prompt: TokenIds) -> Grade:
    """Return a function that grades each distinct response to `prompt` once."""
    opening, verdicts = thinking_opened_by(tokenizer, prompt), dict[bytes, Verdict]()

    def grade(generated: Sequence[int], finish_reason: str) -> Verdict:
        response = opening + response_text(tokenizer, generated, finish_reason)
        name = hashlib.sha256(response.encode("utf-8", "surrogatepass")).digest()
        if name not in verdicts:
            verdicts[name] = grader.grade(question, response)
        return verdicts[name]

    return grade
