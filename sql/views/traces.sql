-- One row per searched answer. token_ids and text include the prompt; token_probs and
-- token_offsets describe the generated tokens. source is 'sampled', 'greedy' or 'given'. For the
-- last two, mean_token_prob is the sampler's mean chance of writing the next token, mean_log_prob
-- is under the bare model, and undrawable_tokens counts those that the sampler could never write.
create or replace view traces as
select
    trace.trace_id,
    trace.run_id,
    runs.status as run_status,
    runs.model_id,
    trace.question_index,
    trace.generation_index,
    trace.query,
    trace.token_ids,
    trace.prompt_length,
    trace.text,
    substr(trace.text, trace.token_offsets[1] + 1) as completion,
    trace.token_offsets,
    list_transform(trace.token_probs, lambda p: nullif(p, 0)) as token_probs,
    trace.answer,
    trace.success,
    trace.finish_reason,
    trace.seed,
    coalesce(trace.source, 'sampled') as source,
    coalesce(trace.is_forced, false) as is_forced,
    trace.source_id,
    trace.source_fields,
    trace.step_starts,
    trace.mean_token_prob,
    trace.mean_log_prob,
    trace.undrawable_tokens
from stored.traces as trace
left join runs on runs.run_id = trace.run_id;
