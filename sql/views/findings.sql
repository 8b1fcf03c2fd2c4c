-- One row per pivotal token, thought anchor or decisive span: all that moved the chance of success.
-- Each is token_ids[token_start:token_end] of its trace. One that is_set_aside has an effect_size of 0.
create or replace view findings as
with kinds as (
    select *, position as token_start, position + 1 as token_end from pivotal_tokens
    union all by name
    select * from thought_anchors
    union all by name
    select * from decisive_spans
)
select
    event_id,
    event_type,
    run_id,
    run_status,
    trace_id,
    token_start,
    token_end,
    label,
    prob_before,
    prob_after,
    prob_delta,
    delta_low,
    delta_high,
    n_before,
    n_after,
    is_positive,
    effect_size,
    is_set_aside,
    is_contradicted,
    rests_on_forcing,
    forced_before,
    forced_after,
    part,
    category,
    intervention_type,
    token_prob,
    model_id,
    query,
    context
from kinds;
