"""Where the traces to search come from: the prompt's first rollouts, its greedy one, or a file."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from statistics import fmean
from typing import Any

import numpy as np

from pts.errors import PtsError, brief
from pts.runners.backend import UNKNOWN_PROB, Backend, Prefix, TokenIds
from pts.runners.given_traces import Encoded
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.text import (
    decode,
    decode_with_offsets,
    encode_after,
    encode_exactly,
    prompt_within,
)
from pts.runners.prompting import Prompter
from pts.runners.rollouts import Draw, Rollouts
from pts.runners.scheduling import Steps
from pts.runners.search.estimates import Estimate
from pts.runners.settings import RunSettings
from pts.schema.ids import digest
from pts.schema.records import Trace
from pts.schema.scales import reaches

_TOKENS_TRIED = 100


def sampled_traces(query: str, rollouts: Rollouts, settings: RunSettings) -> Steps[list[Trace]]:
    (draws,) = yield from rollouts.draw([Prefix()], settings.max_generations)
    return [
        replace(
            _trace(query, rollouts, d.sample_index, d.token_ids, d),
            token_probs=tuple(d.token_probs),
        )
        for d in draws
    ]


def greedy_trace(query: str, rollouts: Rollouts, backend: Backend) -> Steps[list[Trace]]:
    ((draw,),) = yield from rollouts.draw([Prefix()], 1, "trace", kind="greedy")
    trace = replace(_trace(query, rollouts, 0, draw.token_ids, draw), source="greedy")
    return [(yield from _scored(trace, rollouts, backend))]


def given_traces(
    query: str, rollouts: Rollouts, backend: Backend, given: Sequence[Encoded]
) -> Steps[list[Trace]]:
    """One that was cut off has no outcome of its own."""
    traces = []
    for number, (ids, starts) in enumerate(given):
        draw = None
        if ids[-1] in rollouts.model.stop_ids:
            ((draw,),) = yield from rollouts.draw([Prefix(ids, len(ids))], 1, "trace")
        steps = tuple(len(rollouts.prompt) + start for start in starts) or None
        trace = replace(
            _trace(query, rollouts, number, ids, draw), source="given", step_starts=steps
        )
        traces.append((yield from _scored(trace, rollouts, backend)))
    return traces


def check_baseline(rollouts: Rollouts, settings: RunSettings) -> Steps[None]:
    """Skip a question that is solved too seldom, or too often, to be worth a search."""
    (draws,) = yield from rollouts.draw([Prefix()], settings.num_samples)
    if settings.follows_answers:
        return _check_answers(draws, settings)
    baseline = Estimate.of(draws)
    if not reaches(baseline.rate, settings.min_prob):
        limit = f"under --min-prob {settings.min_prob}"
    elif not reaches(settings.max_prob, baseline.rate):
        limit = f"over --max-prob {settings.max_prob}"
    else:
        return
    truncated = sum(draw.finish_reason == "length" for draw in draws)
    were = f"had the outcome {settings.outcome_name}" if settings.outcome_name else "were right"
    raise UnsuitableQuestionError(
        f"{baseline.successes} of {baseline.samples} answers {were}, {limit}"
        + (f" ({truncated} were cut short by --max-new-tokens)" if truncated else "")
    )


def _check_answers(draws: Sequence[Draw], settings: RunSettings) -> None:
    answered = Counter(draw.canonical_answer for draw in draws if draw.canonical_answer)
    if not answered and settings.min_prob > 0:
        raise UnsuitableQuestionError(f"none of {len(draws)} replies had a readable answer")
    for answer, count in answered.most_common(1):
        if not reaches(settings.max_prob, count / len(draws)):
            spelling = next(draw.answer for draw in draws if draw.has(answer))
            raise UnsuitableQuestionError(
                f"{count} of {len(draws)} answers were {brief(spelling)}, "
                f"over --max-prob {settings.max_prob}"
            )


def encode_given(
    prompter: Prompter, query: str, text: str, *, today: datetime, needs_room: bool
) -> tuple[TokenIds, TokenIds]:
    """Return the prompt's ids and the generated ones. `text` may hold the prompt already."""
    tokenizer, prompt = prompter.model.tokenizer, prompter.encode(query, today=today)
    written = decode(tokenizer, prompt)
    # Answers often repeat the question, so only the template's own ending marks a prompt.
    ending = query.strip() + written.rpartition(query.strip())[2] if query.strip() else written
    if text.startswith(written):
        text = text.removeprefix(written)
    elif prompter.use_chat and ending != query.strip() and ending in text:
        prompt = prompt_within(tokenizer, encode_exactly(tokenizer, text) or (), query) or prompt
        text = text.partition(ending)[2]
    generated = encode_after(tokenizer, prompt, text)
    if problem := why_too_long(prompter, prompt, generated, needs_room=needs_room):
        raise PtsError(problem)
    return prompt, generated


def why_too_long(
    prompter: Prompter, prompt: TokenIds, generated: TokenIds, *, needs_room: bool
) -> str | None:
    budget, window = prompter.max_new_tokens or math.inf, prompter.model.context_window
    if len(generated) >= budget and needs_room:
        return (
            f"the text has {len(generated)} tokens, and max_new_tokens, which counts from the "
            f"end of the prompt, is {budget}; raise it"
        )
    if window is not None and len(prompt) + len(generated) > window:
        return f"the text does not fit the model's context window of {window} tokens"
    return None


def _scored(trace: Trace, rollouts: Rollouts, backend: Backend) -> Steps[Trace]:
    """Add how likely it is. A backend that cannot say is asked for single tokens along it."""
    ids = trace.generated_ids
    if scores := backend.score(rollouts.prompt, ids, rollouts.sampling):
        probs = tuple(np.asarray(scores.probs, np.float32).tolist())  # as they are stored
        return replace(
            trace,
            token_probs=probs,
            mean_token_prob=fmean(probs),
            mean_log_prob=fmean(scores.log_probs),
            undrawable_tokens=probs.count(0),
        )
    places = np.unique(np.linspace(0, len(ids) - 1, _TOKENS_TRIED).round()).astype(int).tolist()
    prefixes, count = [Prefix(ids, place) for place in places], _TOKENS_TRIED // len(places)
    tried = yield from rollouts.draw(prefixes, count, "likelihood", kind="one token")
    hits = [d.token_ids.tolist() == [ids[d.prefix.length]] for draws in tried for d in draws]
    return replace(trace, mean_token_prob=fmean(hits))


def _trace(query: str, rollouts: Rollouts, number: int, generated: Any, draw: Draw | None) -> Trace:
    """No bound rules out any of its tokens, until their probabilities are known."""
    token_ids, start = (*rollouts.prompt, *map(int, generated)), len(rollouts.prompt)
    text, offsets = decode_with_offsets(rollouts.model.tokenizer, token_ids, start=start)
    return Trace(
        trace_id=f"trace_{digest(rollouts.run_id, rollouts.number, number, token_ids)}",
        run_id=rollouts.run_id,
        question_index=rollouts.number,
        generation_index=number,
        query=query,
        token_ids=token_ids,
        prompt_length=start,
        text=text,
        token_offsets=offsets,
        token_probs=(UNKNOWN_PROB,) * len(generated),
        answer=draw.answer if draw else None,
        success=draw.success if draw else None,
        finish_reason=draw.finish_reason if draw else "length",
        seed=draw.seed if draw else 0,
        source="sampled",
        is_forced=bool(draw and draw.is_forced),
    )
