"""From what a user asks to a place in a stored trace."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pts import sql
from pts.errors import PtsError, brief
from pts.ingest.edits import Asking, EditKind
from pts.runners.grading.canonical.answers import canonical_answer
from pts.schema.records import Trace
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.run_index import run_index
from pts.store.runs import last_run_with, run_records, run_with_effects
from pts.store.warehouse import Warehouse
from pts.text import count_of

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One experiment. Characters count in its trace's `text`, and tokens in its `token_ids`."""

    name: str | None
    run_id: str
    """The run whose sampler and grader it takes."""
    trace_id: str
    event_id: str | None
    token_start: int
    token_end: int
    start: int
    end: int
    edit: EditKind | None
    text: str
    kept_end: int | None
    """Both versions go on with the trace's own text up to here."""
    canonical_answer: str | None
    """The answer to follow, in place of success."""


class StoredTraces:
    """The traces and findings of a warehouse, with one run standing for any that is not named."""

    def __init__(self, warehouse: Warehouse, run: str | None) -> None:
        self._warehouse, self._named = warehouse, run
        self._of_question = lru_cache(maxsize=1)(self._read_question)

    def trace(self, trace_id: str) -> Trace:
        row = self._traces[trace_id]
        return self._of_question(row["run_id"], row["question_index"])[trace_id]

    def home_of(self, plan: Plan) -> tuple[str, int]:
        return plan.run_id, self._traces[plan.trace_id]["question_index"]

    def findings_for(self, asked: Asking, most: int | None) -> list[Asking]:
        """Ask the same at each standing finding of the trace or the run, strongest first."""
        trace_id = asked.trace and self._trace_named(asked.trace)
        run_id = self._run_of(trace_id) if trace_id else self._run["run_id"]
        distinct = {
            row["sameness"]: row["event_id"]
            for row in self._findings.values()
            if row["run_id"] == run_id and trace_id in (None, row["trace_id"]) and row["size"]
        }
        if not distinct:
            raise PtsError(
                f"{'that trace' if trace_id else f'run {run_id[:12]}'} has no finding; "
                "name a place with --at or --tokens"
            )
        return [asked.model_copy(update={"finding": i}) for i in list(distinct.values())[:most]]

    def plan(self, asked: Asking) -> Plan:
        found = self._finding_named(asked.finding) if asked.finding else {}
        trace = self.trace(found.get("trace_id") or self._trace_named(asked.trace))
        offsets, first = trace.token_offsets, trace.prompt_length
        if asked.at:
            start, end = _found_in(trace, asked.at, asked.occurrence)
            tokens = [first + at for at in covering(offsets, start, end)]
        else:
            tokens = [found.get(k, getattr(asked, k)) for k in ("token_start", "token_end")]
            _check_tokens(trace, *tokens, may_be_empty=asked.edit in ("insert", "insert_after"))
            start, end = (offsets[token - first] for token in tokens)
        if found and not self._agrees(asked, found):
            raise PtsError(f"the finding {found['event_id']} is not at that trace or those tokens")
        kept_end = None
        if asked.keep_through:
            after = start if asked.edit == "insert" else end
            if (at := trace.text.find(asked.keep_through, after)) < 0:
                raise PtsError(f"{brief(asked.keep_through)} does not follow the edit in its trace")
            kept_end = at + len(asked.keep_through)
        return Plan(
            name=asked.name,
            run_id=found.get("run_id") or self._run_of(trace.trace_id),
            trace_id=trace.trace_id,
            event_id=found.get("event_id"),
            token_start=tokens[0],
            token_end=tokens[1],
            start=start,
            end=end,
            edit=asked.edit,
            text=asked.replace or asked.insert or asked.insert_after or "",
            kept_end=kept_end,
            canonical_answer=canonical_answer(asked.answer) or found.get("canonical_answer"),
        )

    def _agrees(self, asked: Asking, found: Row) -> bool:
        """A file made by SQL may give a finding's trace and tokens beside its id."""
        return (not asked.trace or self._trace_named(asked.trace) == found["trace_id"]) and all(
            getattr(asked, name) in (None, found[name]) for name in ("token_start", "token_end")
        )

    @cached_property
    def _run(self) -> Row:
        name = self._named or last_run_with(self._warehouse, ["searches"], "searched traces")
        return run_with_effects(self._warehouse, name)

    def _run_of(self, trace_id: str) -> str:
        """A regrade stands on its source's traces."""
        home = str(self._traces[trace_id]["run_id"])
        return str(self._run["run_id"]) if home == self._home else home

    @cached_property
    def _home(self) -> str:
        run = self._run
        return str(run["source_run_id"] if run["kind"] == "regrade" else run["run_id"])

    def _trace_named(self, name: str | None) -> str:
        """That is by the user's own id, or by the start of ours. A run's only trace needs none."""
        own: Sequence[str] = self._by_source_id.get(name, [])
        if name and not own:
            own = traces_starting(self._trace_ids, name, has_own_ids=any(self._by_source_id))
        if name is None:
            own = [key for keys in self._by_source_id.values() for key in keys]
        if len(own) != 1:
            problem = (
                f"{len(own)} traces match {brief(name)}"
                if own
                else f"no searched trace is {brief(name)}"
            )
            if name is None:
                problem = f"run {self._home[:12]} has {count_of(len(own), 'trace')}"
            raise PtsError(f"{problem}; give --trace an id that `pts show` prints")
        if self._named and self._traces[own[0]]["run_id"] != self._home:
            raise PtsError(f"the trace {brief(name)} is not of run {self._run['run_id'][:12]}")
        return own[0]

    def _finding_named(self, name: str) -> Row:
        own = _starting(self._finding_ids, name)
        if len(own) != 1:
            problem = f"{len(own)} findings match" if own else "no finding of a stored trace is"
            raise PtsError(f"{problem} {brief(name)}; `findings` and `answer_forks` have their ids")
        return self._findings[own[0]]

    @cached_property
    def _traces(self) -> dict[str, Row]:
        query = "select trace_id, run_id, question_index, source_id from stored.traces"
        return {row["trace_id"]: row for row in self._fetch(query, ["stored.traces"])}

    @cached_property
    def _by_source_id(self) -> dict[str | None, list[str]]:
        named: dict[str | None, list[str]] = {}
        for key, row in self._traces.items():
            if row["run_id"] == self._home:
                named.setdefault(row["source_id"], []).append(key)
        return named

    @cached_property
    def _findings(self) -> dict[str, Row]:
        query = sql.query("placed_findings")
        return {row["event_id"]: row for row in self._fetch(query, sql.mentioned_in(query))}

    @cached_property
    def _trace_ids(self) -> list[str]:
        return sorted(self._traces)

    @cached_property
    def _finding_ids(self) -> list[str]:
        return sorted(self._findings)

    def _fetch(self, query: str, views: Sequence[str] | None) -> list[Row]:
        runs = run_index(self._warehouse).select([self._named]) if self._named else None
        with open_views(self._warehouse, views, runs) as connection:
            return fetch(connection, query)

    def _read_question(self, run_id: str, index: int) -> dict[str, Trace]:
        return {t.trace_id: t for t in run_records(self._warehouse, run_id, Trace, index)}


def covering(offsets: Sequence[int], start: int, end: int) -> tuple[int, int]:
    """Return the fewest whole tokens that hold these characters, and split none."""
    floor = offsets[max(0, bisect_right(offsets, start) - 1)]
    return bisect_left(offsets, floor), bisect_left(offsets, end)


def traces_starting(trace_ids: Sequence[str], name: str, *, has_own_ids: bool) -> Sequence[str]:
    """`trace_ids` are sorted. A short name may be the user's id of an unsearched trace."""
    is_ours = name.startswith("trace_") or len(name) >= (12 if has_own_ids else 4)
    return _starting(trace_ids, f"trace_{name.removeprefix('trace_')}") if is_ours else ()


def _starting(ordered: Sequence[str], prefix: str) -> Sequence[str]:
    return ordered[bisect_left(ordered, prefix) : bisect_left(ordered, prefix + "\uffff")]


def _found_in(trace: Trace, text: str, occurrence: int | None) -> tuple[int, int]:
    spans = [
        m.span() for m in re.compile(re.escape(text)).finditer(trace.text, trace.token_offsets[0])
    ]
    if not spans:
        raise PtsError(f"the response of that trace does not hold {brief(text)}")
    if len(spans) < (occurrence or 1) or (len(spans) > 1 and not occurrence):
        raise PtsError(
            f"that response holds {brief(text)} {count_of(len(spans), 'time')}; "
            "quote more of it, or say which with --occurrence"
        )
    return spans[(occurrence or 1) - 1]


def _check_tokens(trace: Trace, start: int, end: int, *, may_be_empty: bool) -> None:
    if not trace.prompt_length <= start <= end - (not may_be_empty) or end > len(trace.token_ids):
        raise PtsError(
            f"tokens {start} to {end} are no stretch of that response, which is tokens "
            f"{trace.prompt_length} to {len(trace.token_ids)}; they count the prompt, "
            "and the end is excluded"
        )
