"""The rollouts of one unit of work. Each is sampled once, graded, stored, and then remembered.

Work that samples is a generator: `found = yield from rollouts.draw(...)` waits for the backend.
What it asks next then depends on the outcomes alone, and never on which of them came first.
"""

import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pts.runners.backend import Asking, Completion, Edit, Model, Prefix, Request, TokenIds
from pts.runners.budget import find_budget
from pts.runners.grade import Grade, Graded
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.text import decode_after
from pts.runners.scheduling import Ask, Steps
from pts.runners.settings import SamplingSettings
from pts.schema.ids import derive_seed, digest
from pts.schema.records import FinishReason, Record, Rollout

Kind = Literal["sampled", "greedy", "one token", "stopped at once"]

STORED_COLUMNS = """prefix_id, purpose, sample_index, token_ids, finish_reason,
    if(len(prefix_token_ids) = prompt_length or purpose = 'budget', token_probs, []) as token_probs,
    success, answer, forced_text, judge_reply, sampled_tokens as tokens"""

_NOTHING = Completion((), (), "length")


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
    length: int = 0
    """How many there were."""
    token_probs: Sequence[float] = ()
    """Kept only for a trace."""
    answer: str | None
    success: bool | None
    finish_reason: FinishReason
    is_forced: bool = False
    canonical_answer: str | None = None

    def has(self, answer: str | None) -> bool:
        """Say whether it gave that canonical answer or, for None, whether it succeeded."""
        return bool(self.success) if answer is None else self.canonical_answer == answer


@dataclass(kw_only=True)
class Rollouts:
    """Each prefix has one series of rollouts for each purpose, and each rollout its own seed."""

    model: Model
    prompt: TokenIds
    sampling: SamplingSettings
    """If it has no budget, the first draw fixes one."""
    grade: Grade | None
    seed: int
    run_id: str
    number: int
    """Its unit's."""
    stored: pa.Table | None = None
    """The `STORED_COLUMNS` of an earlier attempt. A row with no prefix is of the bare prompt."""
    traces: int = 0
    """So many of the prompt's first rollouts are to be traces, and are kept whole."""
    least_pilot: int = 20
    """The fewest rollouts that fix a budget. A job that draws only once needs no extra ones."""
    longest_given: int = 0
    """The tokens of a given trace, which that budget must leave room for."""
    needed: Callable[[Draw], int | None] = lambda draw: None
    """Says how many of a rollout's tokens to remember, if not all."""
    as_record: Callable[[Rollout], Record] | None = None
    """For a job that keeps them in a table of its own, and commits them before it reads them."""
    drawn: list[Draw] = field(default_factory=list)
    """Every rollout that has been asked for, in the order of its first asking."""
    seconds: float = 0
    """From each asking to its last answer, in all."""
    tokens: int = 0
    """Sampled for all of them, by any attempt."""

    def __post_init__(self) -> None:
        self._series: dict[tuple[str, str], list[Draw]] = {}
        self._more_room: dict[str, int] = {}
        self._starts: dict[Key, Completion] = {}
        self._earlier = dict(_rows_by_key(self.stored, self._name(Prefix())))
        self.stored = None

    def draw(
        self,
        prefixes: Sequence[Prefix],
        count: int,
        purpose: str = "search",
        *,
        edit: Edit | None = None,
        kind: Kind = "sampled",
    ) -> Steps[list[list[Draw]]]:
        """Return the first `count` rollouts of each prefix. One token alone is not graded."""
        names, first = [self._name(prefix) for prefix in prefixes], count
        if self.sampling.max_new_tokens is None and kind != "one token":
            first = max(count, self.least_pilot)
            yield from self._fix_budget(prefixes[0], first, purpose)
        totals = [
            (prefix, name, count if number else first, purpose, edit)
            for number, (prefix, name) in enumerate(zip(prefixes, names, strict=True))
        ]
        yield from self._extend(totals, kind)
        return [self._series[name, purpose][:count] for name in names]

    def draw_more(self, wishes: Iterable[tuple[Prefix, int]]) -> Steps[list[Draw]]:
        """Return so many rollouts of each prefix that nothing has seen yet."""
        known, named = len(self.drawn), ((p, self._name(p), count) for p, count in wishes)
        totals = [
            (p, name, n + len(self._series.get((name, "search"), ())), "search", None)
            for p, name, n in named
        ]
        yield from self._extend(totals, "sampled")
        return self.drawn[known:]

    def draw_under(self, edits: Mapping[str, Edit | None], count: int) -> Steps[list[list[Draw]]]:
        """Return the first `count` rollouts of the prompt for each purpose, under its own edit."""
        name = self._name(Prefix())
        yield from self._extend([(Prefix(), name, count, *own) for own in edits.items()], "sampled")
        return [self._series[name, purpose][:count] for purpose in edits]

    def limit_to(self, tokens: int) -> None:
        self.sampling = self.sampling.model_copy(update={"max_new_tokens": tokens})

    def allow_more(self, prefix: Prefix, tokens: int) -> None:
        """Add to the budget of one prefix's rollouts, as far as the window lets."""
        name, window = self._name(prefix), self.model.context_window or 2**31
        free = window - len(self.prompt) - (self.sampling.max_new_tokens or 0)
        self._more_room[name] = max(self._more_room.get(name, 0), min(tokens, free))

    def forget(self, needed: Callable[[Draw], int | None]) -> None:
        """Remember no more of any rollout than this, from now on."""
        self.needed = needed
        for draw in self.drawn:
            self._trim(draw)

    def _name(self, prefix: Prefix) -> str:
        return digest(self.prompt + prefix.generated_ids)

    def _extend(
        self, totals: Sequence[tuple[Prefix, str, int, str, Edit | None]], kind: Kind
    ) -> Steps[None]:
        wanted: dict[Key, Request] = {}
        grade = None if kind == "one token" else self.grade
        if grade and kind == "stopped at once":
            grade = replace(grade, when_cut="force")
        for prefix, name, total, purpose, edit in totals:
            changes: dict[Kind, dict[str, int]] = {
                "greedy": {"temperature": 0},
                "one token": {"max_new_tokens": prefix.length + 1},
                "stopped at once": {"max_new_tokens": prefix.length},
            }
            if more := self._more_room.get(name):
                changes["sampled"] = {"max_new_tokens": (self.sampling.max_new_tokens or 0) + more}
            sampling = self.sampling.model_copy(update=changes.get(kind))
            for index in range(len(self._series.setdefault((name, purpose), [])), total):
                key = Key(name, purpose, index)
                request = Request(self.prompt, prefix, derive_seed(self.seed, *key), sampling, edit)
                wanted.setdefault(key, replace(request, needs_probs=self._is_trace(key, prefix)))
        outcomes: dict[Key, Draw | UnsuitableQuestionError] = {}
        yield from self._wait([self._rollout(*asked, grade, outcomes) for asked in wanted.items()])
        for key in wanted:
            # If the grader could not judge some, the first of them ends the unit.
            if isinstance(draw := outcomes[key], UnsuitableQuestionError):
                raise draw
            self.drawn.append(draw)
            self._series[key.prefix_id, key.purpose].append(draw)

    def _wait(self, rollouts: Sequence[Asking[Record | None]]) -> Steps[None]:
        if rollouts:
            self._since = time.perf_counter()
            yield Ask(rollouts, commits=bool(self.as_record))

    def _rollout(
        self, key: Key, request: Request, grade: Grade | None, outcomes: dict[Key, Any]
    ) -> Asking[Record | None]:
        earlier, start = self._earlier.pop(key, None), self._starts.pop(key, _NOTHING)
        if earlier:
            completion, graded = earlier
        else:
            completion, cost = yield from self._completed(request, start, grade)
            graded = Graded(tokens=cost)
        if grade and graded[:3] != Graded()[:3]:  # it has a verdict, an answer or a forced text
            grade.remember(request, completion, graded)
        elif grade:
            try:
                own = yield from grade.of(request, completion)
                graded = own._replace(tokens=graded.tokens + own.tokens)
            except UnsuitableQuestionError as error:
                outcomes[key] = error
        self.tokens += graded.tokens
        outcomes.setdefault(key, self._draw(key, request, completion, graded))
        if earlier:
            return None
        row = self._row(key, request, completion, graded)
        return self.as_record(row) if self.as_record else row

    def _completed(
        self, request: Request, start: Completion, grade: Grade | None = None
    ) -> Asking[tuple[Completion, int]]:
        """Take `start` on to the request's budget. Return it, and how many tokens that took."""
        prefix, room, known = request.prefix, max(0, request.room), len(start.token_ids)
        if prefix.length and prefix.trace[prefix.length - 1] in self.model.stop_ids:
            return Completion((), (), "stop"), 0
        if known > room:
            return Completion(start.token_ids[:room], start.token_probs[:room], "length"), 0
        if known == room or start.finish_reason == "stop":
            return start, 0
        if known:
            following = request.after((*prefix.generated_ids, *start.token_ids), room - known)
            more = yield replace(following, needs_probs=request.needs_probs)
            whole = _joined(start, more)
        else:
            preview = partial(_early, grade, request) if grade else None
            whole = more = yield replace(request, preview=preview)
        now = time.perf_counter()
        self.seconds, self._since = self.seconds + now - self._since, now
        whole = self.grade.stopped(prefix.generated_ids, whole) if self.grade else whole
        return whole, len(more.token_ids)

    def _fix_budget(self, prefix: Prefix, count: int, purpose: str) -> Steps[None]:
        keys = [Key(self._name(prefix), purpose, index) for index in range(count)]

        def extend(starts: dict[int, Completion], limit: int) -> Steps[dict[int, Completion]]:
            sampling = self.sampling.model_copy(update={"max_new_tokens": limit})
            yield from self._wait([piece(number, starts, sampling) for number in starts])
            return starts

        def piece(
            number: int, starts: dict[int, Completion], sampling: SamplingSettings
        ) -> Asking[Record | None]:
            start, is_trace = starts[number], self._is_trace(keys[number], prefix)
            so_far = (*prefix.generated_ids, *start.token_ids)
            reached = Prefix(so_far, len(so_far))
            key = Key(self._name(reached), "budget", number)
            seed = derive_seed(self.seed, *key)
            if earlier := self._earlier.pop(key, None):
                starts[number] = _joined(start, earlier[0])
                self.tokens += earlier[1].tokens
                return None
            request = Request(self.prompt, prefix, seed, sampling, needs_probs=is_trace)
            whole, cost = yield from self._completed(request, start)
            known, self.tokens = len(start.token_ids), self.tokens + cost
            own = Completion(whole.token_ids[known:], whole.token_probs[known:], whole[2])
            starts[number] = _joined(start, own)
            return self._row(key, replace(request, prefix=reached), own, Graded(tokens=cost))

        tokens, starts = yield from find_budget(
            extend,
            self.model,
            self.prompt,
            prefix.generated_ids,
            count=count,
            given=self.longest_given,
        )
        self.limit_to(tokens)
        self._starts = dict(zip(keys, starts, strict=True))

    def _is_trace(self, key: Key, prefix: Prefix) -> bool:
        return not prefix.length and key.purpose == "search" and key.sample_index < self.traces

    def _draw(self, key: Key, request: Request, completion: Completion, graded: Graded) -> Draw:
        # A resumed run reads probabilities as they are stored.
        probs = np.asarray(completion.token_probs if request.needs_probs else (), np.float32)
        draw = Draw(
            prefix=request.prefix,
            **key._asdict(),
            seed=request.seed,
            token_ids=np.asarray(completion.token_ids, np.int32),
            length=len(completion.token_ids),
            token_probs=tuple(probs.tolist()),
            answer=graded.answer,
            success=graded.success,
            finish_reason=completion.finish_reason,
            is_forced=graded.forced_text is not None,
            canonical_answer=canonical_answer(graded.answer),
        )
        self._trim(draw)
        return draw

    def _row(self, key: Key, request: Request, completion: Completion, graded: Graded) -> Rollout:
        context: Any = np.array(request.context, np.int32)
        arrays: list[Any] = [np.asarray(completion[0], np.int32), np.asarray(completion[1], "f4")]
        return Rollout(
            run_id=self.run_id,
            question_index=self.number,
            **key._asdict(),
            seed=request.seed,
            prompt_length=len(self.prompt),
            prefix_token_ids=context,
            token_ids=arrays[0],
            token_probs=arrays[1],
            text=decode_after(self.model.tokenizer, context[-4:].tolist(), arrays[0].tolist()),
            answer=graded.answer,
            canonical_answer=canonical_answer(graded.answer),
            success=graded.success,
            finish_reason=completion.finish_reason,
            forced_text=graded.forced_text,
            judge_reply=graded.judge_reply,
            sampled_tokens=graded.tokens,
        )

    def _trim(self, draw: Draw) -> None:
        if (count := self.needed(draw)) is not None:
            draw.token_ids = draw.token_ids[:count].copy()


def _early(grade: Grade, request: Request, completion: Completion) -> None:
    with suppress(UnsuitableQuestionError):  # which its rollout meets again
        grade.preview(request, completion)


def _joined(start: Completion, more: Completion) -> Completion:
    ids = array("i", start.token_ids) + array("i", more.token_ids)
    probs = array("f", start.token_probs) + array("f", more.token_probs)
    return Completion(ids, probs, more.finish_reason)


def _rows_by_key(
    table: pa.Table | None, bare: str
) -> Iterator[tuple[Key, tuple[Completion, Graded]]]:
    """Token lists stay in Arrow's buffers: as Python's they would take ten times the memory."""
    if table is not None:
        rows = table.drop_columns(["token_ids", "token_probs"]).to_pylist()
        for row, ids, probs in zip(rows, table["token_ids"], table["token_probs"], strict=True):
            completion = Completion(
                ids.values.to_numpy(), probs.values.to_numpy(), row.pop("finish_reason")
            )
            key = Key(
                row.pop("prefix_id", None) or bare, row.pop("purpose"), row.pop("sample_index")
            )
            yield key, (completion, Graded(**{k: v for k, v in row.items() if v is not None}))
