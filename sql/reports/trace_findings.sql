-- One row per pivotal token or thought anchor of a trace, with the tokens that it spans.
select
    run_id,
    trace_id,
    event_id,
    event_type,
    label,
    category,
    token_start,
    token_end,
    intervention_type,
    token_prob,
    prob_before,
    prob_after,
    prob_delta,
    is_positive,
    is_contradicted,
    rests_on_forcing,
    is_set_aside,
    part,
    forced_before,
    forced_after,
    effect_size,
    _shade(is_set_aside, is_positive, prob_delta) as shade,
    delta_low,
    delta_high,
    n_before,
    n_after
from (
    select *, position as token_start, position + 1 as token_end from pivotal_tokens
    union all by name
    from thought_anchors
)
where $chosen
order by token_start, event_type, event_id
