-- One row per trace.
select
    trace_id,
    query,
    prompt_length,
    text,
    token_offsets,
    answer,
    finish_reason
from traces
where $chosen
