"""Which of a search's findings stand once its rollouts have other outcomes.

Nothing can be confirmed afresh without sampling. A finding stands if the search's own rollouts
still show it, and the fixed batches, which again decide nothing, give its new size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any

import numpy as np

from pts.runners.backend import Prefix
from pts.runners.rollouts import Draw
from pts.runners.search.beliefs import CONFIRM_AT, MISSED_PER_TRACE, expected
from pts.runners.search.effects import Effects, contrast_of, select_sentences
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.fixed_batches import Batches
from pts.runners.search.meanings import Meanings
from pts.runners.search.outcomes import Candidate, Outcome
from pts.runners.search.stretches import SIGNS
from pts.runners.search.tree import Move, branches
from pts.runners.settings import RunSettings
from pts.schema.records import Decision, Rollout, Search, Sentence, Trace
from pts.schema.scales import reaches


@dataclass(frozen=True)
class StoredSearch:
    """The rows of one question."""

    traces: Sequence[Trace]
    rollouts: Sequence[Rollout]
    searches: Sequence[Search]
    decisions: Sequence[Decision]
    sentences: Sequence[Sentence]


def rejudge(
    stored: StoredSearch,
    rollouts: Sequence[Rollout],
    settings: RunSettings,
    meanings: Meanings | None,
    *,
    followed_answers: bool,
) -> tuple[list[Trace], Effects]:
    """`rollouts` are the stored ones, in order, with their new run and outcomes."""
    run_id, by_seed = rollouts[0].run_id, {rollout.seed: rollout for rollout in rollouts}
    traces = {t.trace_id: _as_graded(t, run_id, by_seed.get(t.seed)) for t in stored.traces}
    sentences = [replace(sentence, run_id=run_id) for sentence in stored.sentences]
    draws = list(map(_draw_of, rollouts))
    batches = Batches(draws, settings.estimates_from, settings.num_samples)
    deciding = [draw for draw in draws if draw.purpose == "search"]
    outcome_of = attrgetter("canonical_answer" if settings.follows_answers else "success")
    is_unchanged = followed_answers == settings.follows_answers and all(
        outcome_of(r) == outcome_of(by_seed[r.seed])
        for r in stored.rollouts
        if r.purpose == "search"
    )
    outcomes = []
    for search in stored.searches:
        trace, scale = traces[search.trace_id], search.granularity
        earlier = Outcome(
            trace=trace,
            scale=scale,
            status=search.status,
            candidates=[
                _candidate(decision, trace)
                for decision in stored.decisions
                if (decision.trace_id, decision.granularity) == (trace.trace_id, scale)
            ],
            expected_missed=search.expected_missed,
        )
        if is_unchanged:
            outcomes.append(earlier)
        elif settings.search == "adaptive":
            outcomes.append(_adaptive(earlier, deciding, settings, meanings))
        elif scale == "sentence":
            outcomes.append(select_sentences(trace, sentences, batches, settings))
        else:
            effects = [batches.effect(trace, c.start, c.end) for c in earlier.candidates]
            kept = [
                Candidate.selected(e) for e in effects if e and e.reaches(settings.prob_threshold)
            ]
            outcomes.append(replace(earlier, candidates=kept))
    return list(traces.values()), Effects(outcomes, sentences, batches)


def _as_graded(trace: Trace, run_id: str, own: Rollout | None) -> Trace:
    success, answer = (own.success, own.answer) if own else (None, None)
    is_forced = own is not None and own.forced_text is not None
    return replace(trace, run_id=run_id, success=success, answer=answer, is_forced=is_forced)


def _draw_of(rollout: Rollout) -> Draw:
    generated = rollout.prefix_token_ids[rollout.prompt_length :]
    shared: dict[str, Any] = {f.name: getattr(rollout, f.name, None) for f in fields(Draw)}
    own: dict[str, Any] = {
        "prefix": Prefix(generated, len(generated)),
        "token_ids": np.array(rollout.token_ids, int),
        "is_forced": rollout.forced_text is not None,
    }
    return Draw(**shared | own)


def _candidate(decision: Decision, trace: Trace) -> Candidate:
    shared: dict[str, Any] = {f.name: getattr(decision, f.name, None) for f in fields(Candidate)}
    shared["start"] = decision.token_start - trace.prompt_length
    shared["end"] = decision.token_end - trace.prompt_length
    shared |= {"answer": decision.canonical_answer, "is_span": bool(decision.is_span)}
    return Candidate(**shared)


def _adaptive(
    earlier: Outcome, rollouts: Sequence[Draw], settings: RunSettings, meanings: Meanings | None
) -> Outcome:
    contrast = contrast_of(earlier.trace, earlier.scale, settings, meanings)
    placed = list(branches(earlier.trace, rollouts))
    contrast.add(placed)
    found = [candidate for candidate in earlier.candidates if candidate.is_finding]
    if not settings.follows_answers:
        found = [replace(candidate, answer=None) for candidate in found]
    fit = contrast.fit(candidate.move for candidate in found)
    belief, candidates = fit.belief, dict[Move, Candidate]()
    is_target = np.array([step.is_target for step in belief.steps], bool)[:, None]
    doubts, is_likely = belief.unsettled({})[0], (belief.reaches >= CONFIRM_AT) & is_target
    for old in found:
        after, other = (Estimate(sum(side), len(side)) for side in contrast.sides(old.move, placed))
        new = Candidate(**old.move._asdict(), is_span=old.is_span, verdict="rejected")
        gap = Effect(old.start, old.end, other, after)
        if _is_shown(gap, contrast.scale(old.move), settings):
            new = replace(new, sign=1 if gap.delta > 0 else -1, verdict="selected")
            if not old.is_span:
                doubts[:, belief.within([old.move])] = is_likely[:, belief.within([old.move])] = 0
        elif not old.is_span and doubts[belief.place(old.move)] > MISSED_PER_TRACE:
            new = replace(new, verdict="undecided")
        candidates[new.move] = new
    for which, index, side in np.argwhere(is_likely).tolist():
        move = Move(*belief.steps[index][:2], SIGNS[side], belief.followed[which])
        candidates[move] = Candidate(**move._asdict(), verdict="undecided")
    is_resolved = expected(doubts) <= MISSED_PER_TRACE and not is_likely.any()
    return replace(
        earlier,
        status="resolved" if is_resolved else "unresolved",
        candidates=[candidates[move] for move in sorted(candidates)],
        expected_missed=expected(doubts),
    )


def _is_shown(gap: Effect, scale: float, settings: RunSettings) -> bool:
    if not (gap.before.samples and gap.after.samples):
        return False
    low, high = gap.interval()
    return reaches(abs(gap.delta) * scale, settings.prob_threshold) and low * high > 0
