"""Which of a search's findings stand once its rollouts have other outcomes.

Nothing can be confirmed afresh without sampling. A finding stands if the search's own rollouts
still show it, and the fixed batches, which again decide nothing, give its new size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pts.runners.backend import Prefix
from pts.runners.rollouts import Draw
from pts.runners.search.adaptive import CONFIRM_AT, MISSED_PER_TRACE, SIGNS
from pts.runners.search.effects import Effects, contrast_of, select_sentences
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.fixed_batches import Batches
from pts.runners.search.meanings import Meanings
from pts.runners.search.outcomes import Candidate, Outcome
from pts.runners.search.tree import branches
from pts.runners.settings import RunSettings
from pts.schema.records import Decision, Rollout, Ruling, Search, Sentence, Trace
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
) -> tuple[list[Trace], Effects]:
    """`rollouts` are the stored ones, in order, with their new run and outcomes."""
    run_id, outcome_of = rollouts[0].run_id, {r.seed: r.success for r in rollouts}
    forced = {rollout.seed for rollout in rollouts if rollout.forced_text is not None}
    traces = {
        t.trace_id: replace(
            t, run_id=run_id, success=outcome_of.get(t.seed), is_forced=t.seed in forced
        )
        for t in stored.traces
    }
    sentences = [replace(sentence, run_id=run_id) for sentence in stored.sentences]
    draws = list(map(_draw_of, rollouts))
    batches = Batches(draws, settings.estimates_from, settings.num_samples)
    deciding = [draw for draw in draws if draw.purpose == "search"]
    is_unchanged = all(
        r.success == outcome_of[r.seed] for r in stored.rollouts if r.purpose == "search"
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
    return Candidate(**shared)


def _adaptive(
    earlier: Outcome, rollouts: Sequence[Draw], settings: RunSettings, meanings: Meanings | None
) -> Outcome:
    contrast = contrast_of(earlier.trace, earlier.scale, settings, meanings)
    placed = list(branches(earlier.trace, rollouts))
    contrast.add(placed)
    belief = contrast.fit().belief
    doubts, is_likely = belief.is_clear.copy(), belief.reaches >= CONFIRM_AT
    index_at = {step.start: index for index, step in enumerate(contrast.steps)}
    candidates = {}
    for old in filter(lambda candidate: candidate.is_finding, earlier.candidates):
        index = index_at[old.start]
        after, other = (Estimate(sum(side), len(side)) for side in contrast.sides(index, placed))
        gap = Effect(old.start, old.end, other, after)
        low, high = gap.interval()
        is_shown = reaches(abs(gap.delta) * contrast.scale(index), settings.prob_threshold)
        if is_shown and low * high > 0:
            new = Candidate.selected(gap)
            doubts[index], is_likely[index] = 0, False
        else:
            is_open = doubts[index, SIGNS.index(old.sign)] > MISSED_PER_TRACE
            verdict: Ruling = "undecided" if is_open else "rejected"
            new = Candidate(start=old.start, end=old.end, sign=old.sign, verdict=verdict)
        candidates[index, new.sign] = new
    for index, side in np.argwhere(is_likely).tolist():
        start, end = contrast.steps[index][:2]
        sign = SIGNS[side]
        candidates[index, sign] = Candidate(start=start, end=end, sign=sign, verdict="undecided")
    is_resolved = doubts.sum() <= MISSED_PER_TRACE and not is_likely.any()
    return replace(
        earlier,
        status="resolved" if is_resolved else "unresolved",
        candidates=[candidates[key] for key in sorted(candidates)],
        expected_missed=float(doubts.sum()),
    )
