"""`pts what-if`: sample on from two versions of a stored trace, and measure the difference.

The versions are the trace with and without an edit or, with no edit, up to the start and the end of
a place. Each gets one fixed batch that decided nothing, so its interval holds however the place was
chosen. A question's experiments share the rollouts of any prefix that they have in common.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

from pts.errors import PtsError
from pts.runners.backend import Prefix, Run, TokenIds
from pts.runners.experiments.choosing import Plan, StoredTraces
from pts.runners.experiments.conditions import Condition
from pts.runners.experiments.versions import Spelling, Versions
from pts.runners.grading.canonical.answers import canonical_answer
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.job import Description, Task
from pts.runners.job_settings import WhatIfSettings
from pts.runners.observer import Observer
from pts.runners.places import UnverifiableError
from pts.runners.resampling import Judged, ResamplingJob, Sites
from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Records, Steps
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.settings import BackendSettings, Resampling
from pts.schema.ids import digest
from pts.schema.records import Experiment, Trace
from pts.store.warehouse import Warehouse

_PURPOSE = "experiment"
_LEAD_TOKENS = 20
_TOGETHER = 8
"""The sampler holds each edited version of a call whole, so a call takes only so many."""


class Planned(NamedTuple):
    number: int
    plan: Plan
    trace: Trace


class OfQuestion(NamedTuple):
    judged: Judged
    planned: Sequence[Planned]


class WhatIf(ResamplingJob[WhatIfSettings, OfQuestion]):
    kind, settings_type, unit_name = "what_if", WhatIfSettings, "questions"

    def __init__(
        self,
        settings: WhatIfSettings,
        warehouse: Warehouse,
        observer: Observer,
        plans: Sequence[Plan],
    ) -> None:
        super().__init__(settings, warehouse, observer)
        stored, self._plans = StoredTraces(warehouse, None), plans
        kept = settings.model_dump(include={"oracle", "judge_base_url"})
        sites = Sites(Resampling.taken_from(kept), warehouse, observer)
        numbered = sorted(enumerate(plans), key=lambda item: stored.home_of(item[1]))
        self.units = []
        for _, own in groupby(numbered, key=lambda item: stored.home_of(item[1])):
            planned = [Planned(number, plan, stored.trace(plan.trace_id)) for number, plan in own]
            self.units.append(OfQuestion(_judged(planned[0], sites), planned))
        self.first = self.units[0].judged.placed
        was_served = any(
            u.judged.placed.run["settings"].get("backend") == "openai" for u in self.units
        )
        if was_served and settings.backend != "openai" and not settings.model:
            raise PtsError(
                "these traces were sampled on a server; give --backend openai and its --base-url, "
                "or name local weights with --model"
            )

    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        plans = [Plan(**plan) for plan in values["plans"]]
        return cls(WhatIfSettings.taken_from(values), warehouse, observer, plans)

    def backend_settings(self) -> BackendSettings:
        own = self.settings.model_dump(include={"revision", "base_model"}, exclude_none=True)
        return super().backend_settings().model_copy(update=own)

    def load(self) -> None:
        super().load()
        self._condition = Condition(self.settings, self.backend.model)

    def describe(self, runs: Sequence[Run]) -> Description:
        condition, plans = self._condition, list(map(asdict, self._plans))
        judged = [condition.applied_to(unit.judged) for unit in self.units]
        prompts = [
            digest(condition.prompt(own, unit.planned[0].trace))
            for own, unit in zip(judged, self.units, strict=True)
        ]
        return self.describe_events(
            runs, [(own.placed.event, own) for own in judged]
        ) | Description(
            {},
            {"data_hash": digest(plans, prompts, [own.identity for own in judged])},
            {"plans": plans, "condition": self.settings.condition}
            | {"outcome_name": self.first.run["outcome"]},
        )

    def steps(self, task: Task[OfQuestion]) -> Steps[Records]:
        rows: dict[int, dict[str, Any]] = {}
        try:
            yield from self._measure(task, rows)
        except (UnverifiableError, UnsuitableQuestionError) as error:
            rows = {own.number: {"reason": str(error)} for own in task.unit.planned} | rows
        return [
            Experiment(
                run_id=self.run.run_id,
                question_index=task.number,
                experiment_index=number,
                source_run_id=plan.run_id,
                **{name: getattr(plan, name) for name in _FROM_ITS_PLAN},
                **rows[number],
            )
            for number, plan, _ in task.unit.planned
        ]

    def _measure(self, task: Task[OfQuestion], rows: dict[int, dict[str, Any]]) -> Steps[None]:
        model, count, planned = self.backend.model, self.settings.num_samples, task.unit.planned
        judged, ready = self._condition.applied_to(task.unit.judged), []
        prompt = self._condition.prompt(judged, planned[0].trace)
        traces = {trace.trace_id: trace for _, _, trace in planned}
        spellings = {key: Spelling.of(trace, model, prompt) for key, trace in traces.items()}
        for number, plan, trace in planned:
            try:
                versions = spellings[plan.trace_id].versions(plan)
                _refuse_a_match(plan, judged)
                ready.append((number, plan, versions, _followed(plan, trace, judged)))
            except UnverifiableError as error:
                rows[number] = {"reason": str(error)}
        if not ready:
            return
        longest = max(len(side) for _, _, versions, _ in ready for side in versions[:2])
        window, budget = model.context_window, judged.sampling.max_new_tokens
        if window is not None and len(prompt) + (budget or longest + 1) > window:
            raise UnverifiableError("its prompt and --max-new-tokens do not fit the model's window")
        rollouts = self.rollouts(
            task,
            f"what if {judged.question.item_id}",
            prompt,
            self.as_sampled(judged.sampling),
            self.grade_of(judged.grader, judged.question, prompt, judged.when_cut),
            longest_given=max(longest, *(len(own.ids) for own in spellings.values())),
            needed=lambda draw: max(0, longest - draw.prefix.length),
        )
        at_start: list[Draw] = []
        if budget is None or not all(plan.edit for _, plan, _, _ in ready):
            (at_start,) = yield from rollouts.draw([Prefix()], count, _PURPOSE)
        fitting = [own for own in ready if _has_room(own[2], spellings[own[1].trace_id], rollouts)]
        too_long = {"reason": "its text is past --max-new-tokens"}
        rows |= dict.fromkeys({own[0] for own in ready} - {own[0] for own in fitting}, too_long)
        for first in range(0, len(fitting), _TOGETHER):
            group = fitting[first : first + _TOGETHER]
            prefixes = [
                _prefix(side, spellings[plan.trace_id].ids)
                for _, plan, versions, _ in group
                for side in versions[:2]
            ]
            sides = iter((yield from rollouts.draw(prefixes, count, _PURPOSE)))
            for number, plan, versions, answer in group:
                spelling, before, after = spellings[plan.trace_id], next(sides), next(sides)
                if answer and not any(draw.answer for draw in (*before, *after)):
                    rows[number] = {"reason": "its grader read no answer in any rollout"}
                    continue
                at = versions.shared
                rows[number] = _sized(before, after, answer) | {
                    "lead_text": spelling.read(versions.before[:at], max(0, at - _LEAD_TOKENS)),
                    "before_text": spelling.read(versions.before, at),
                    "after_text": spelling.read(versions.after, at),
                }
                if not plan.edit:
                    rows[number] |= _visits(versions, at_start, before, answer)


_FROM_ITS_PLAN = ("name", "trace_id", "event_id", "edit", "token_start", "token_end")


def _judged(planned: Planned, sites: Sites) -> Judged:
    _, plan, trace = planned
    if (judged := sites.as_run(sites.places.of_trace(trace, plan.run_id))) is None:
        raise PtsError(
            f"run {plan.run_id[:12]} has no grader that can be loaded; search its traces with "
            f"`pts run --traces {plan.run_id[:12]}`"
        )
    return judged


def _followed(plan: Plan, trace: Trace, judged: Judged) -> str | None:
    """Return the answer whose chance is measured, or None for success."""
    if plan.canonical_answer or getattr(judged.grader, "judges_success", True):
        return plan.canonical_answer
    if own := canonical_answer(trace.answer):
        return own
    raise UnverifiableError("it has no gold answer, and none of its own; name one with --answer")


def _has_room(versions: Versions, spelling: Spelling, rollouts: Rollouts) -> bool:
    """New text gets the original's room, or else its length would seem to be an effect."""
    before, after, _ = versions
    is_new = spelling.ids[: len(after)] != after
    if is_new:
        rollouts.allow_more(_prefix(after, spelling.ids), len(after) - len(before))
    longest = len(before) if is_new else max(len(before), len(after))
    return longest <= (rollouts.sampling.max_new_tokens or 0)


def _refuse_a_match(plan: Plan, judged: Judged) -> None:
    pattern = judged.placed.run["settings"].get("pattern")
    if pattern and plan.text and not plan.canonical_answer and re.search(pattern, plan.text):
        raise UnverifiableError("the edit's own text matches the run's --pattern")


def _prefix(generated: TokenIds, trace: TokenIds) -> Prefix:
    """The prefixes of one trace share its prefill."""
    whole = trace if trace[: len(generated)] == generated else generated
    return Prefix(whole, len(generated)) if generated else Prefix()


def _sized(before: Sequence[Draw], after: Sequence[Draw], answer: str | None) -> dict[str, Any]:
    """Every rollout that was cut off counts as forced, however it was then graded."""
    sides = (
        replace(Estimate.of(side, answer), forced=sum(d.finish_reason == "length" for d in side))
        for side in (before, after)
    )
    effect = Effect(0, 0, *sides)
    return dict(zip(("delta_low", "delta_high"), effect.interval(), strict=True)) | {
        "canonical_answer": answer,
        "before_prefix_id": before[0].prefix_id,
        "after_prefix_id": after[0].prefix_id,
        "samples": len(before),
        "hits_before": effect.before.successes,
        "hits_after": effect.after.successes,
        "forced_before": effect.before.forced,
        "forced_after": effect.after.forced,
        "rests_on_forcing": effect.rests_on_forcing,
    }


def _visits(
    versions: Versions, at_start: Sequence[Draw], before: Sequence[Draw], answer: str | None
) -> dict[str, int]:
    """Count the rollouts that come to the place by themselves, and that then write its text."""

    def writes(draw: Draw, ids: TokenIds) -> bool:
        return tuple(draw.token_ids[: len(ids)].tolist()) == ids

    others = [draw for draw in before if not writes(draw, versions.after[versions.shared :])]
    return {
        "hits_at_start": sum(draw.has(answer) for draw in at_start),
        "visits": sum(writes(draw, versions.before) for draw in at_start),
        "written": len(before) - len(others),
        "hits_otherwise": sum(draw.has(answer) for draw in others),
    }
