"""Where the traces to search come from: the prompt's first rollouts, or text that is given."""

from collections.abc import Sequence
from datetime import datetime

from pts.errors import PtsError
from pts.runners.backend import UNKNOWN_PROB, Prefix, TokenIds
from pts.runners.grading.types import UnsuitableQuestionError
from pts.runners.models.text import (
    decode,
    decode_with_offsets,
    encode_after,
    encode_exactly,
    prompt_within,
)
from pts.runners.prompting import Prompter
from pts.runners.rollouts import Draw, Rollouts, Steps
from pts.runners.search.estimates import Estimate
from pts.runners.settings import RunSettings
from pts.schema.ids import digest
from pts.schema.records import Trace
from pts.schema.scales import reaches


def sampled_traces(query: str, rollouts: Rollouts, settings: RunSettings) -> Steps[list[Trace]]:
    yield from check_baseline(rollouts, settings)
    (draws,) = yield from rollouts.draw([Prefix()], settings.max_generations)
    return [_trace(query, rollouts, draw) for draw in draws]


def check_baseline(rollouts: Rollouts, settings: RunSettings) -> Steps[None]:
    """Skip a question that is solved too seldom, or too often, to be worth a search."""
    if not settings.measures_success:
        return
    (draws,) = yield from rollouts.draw([Prefix()], settings.num_samples)
    baseline = Estimate.of(draws)
    if not reaches(baseline.rate, settings.min_prob):
        limit = f"under --min-prob {settings.min_prob}"
    elif not reaches(settings.max_prob, baseline.rate):
        limit = f"over --max-prob {settings.max_prob}"
    else:
        return
    truncated = sum(draw.finish_reason == "length" for draw in draws)
    raise UnsuitableQuestionError(
        f"{baseline.successes} of {baseline.samples} answers were right, {limit}"
        + (f" ({truncated} were cut short by --max-new-tokens)" if truncated else "")
    )


def given_trace(query: str, rollouts: Rollouts, generated: Sequence[int]) -> Trace:
    if not generated:
        raise PtsError("the reasoning trace is empty")
    draw = Draw(
        prefix=Prefix(),
        prefix_id="",
        purpose="search",
        sample_index=0,
        seed=0,
        token_ids=generated,
        # We did not sample this text, so no bound rules any of it out.
        token_probs=(UNKNOWN_PROB,) * len(generated),
        answer=None,
        success=None,
        finish_reason="stop" if generated[-1] in rollouts.model.stop_ids else "length",
    )
    return _trace(query, rollouts, draw)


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
    generated, window = encode_after(tokenizer, prompt, text), prompter.model.context_window
    if len(generated) >= prompter.max_new_tokens and needs_room:
        raise PtsError(
            f"the text has {len(generated)} tokens, and max_new_tokens, which counts from the "
            f"end of the prompt, is {prompter.max_new_tokens}; raise it"
        )
    if window is not None and len(prompt) + len(generated) > window:
        raise PtsError(f"the text does not fit the model's context window of {window} tokens")
    return prompt, generated


def _trace(query: str, rollouts: Rollouts, draw: Draw) -> Trace:
    token_ids, start = (*rollouts.prompt, *map(int, draw.token_ids)), len(rollouts.prompt)
    text, offsets = decode_with_offsets(rollouts.model.tokenizer, token_ids, start=start)
    return Trace(
        trace_id=f"trace_{digest(rollouts.run_id, rollouts.number, draw.sample_index, token_ids)}",
        run_id=rollouts.run_id,
        question_index=rollouts.number,
        generation_index=draw.sample_index,
        query=query,
        token_ids=token_ids,
        prompt_length=start,
        text=text,
        token_offsets=offsets,
        token_probs=tuple(draw.token_probs),
        answer=draw.answer,
        success=draw.success,
        finish_reason=draw.finish_reason,
        seed=draw.seed,
    )
