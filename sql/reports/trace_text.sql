-- One row per trace.
select
    trace_id,
    prompt_length,
    text,
    token_offsets,
    answer,
    finish_reason,
    source,
    source_id,
    is_forced,
    mean_token_prob
from traces
where $chosen
