-- The fitted chance of success along a trace, the trace's findings, and any answers that were forced
-- after its sentences. A long curve is thinned to about 300 points, and those at which it or its band
-- changes in the second decimal.
with rounded as (
    select *, [round(prob::double, 2), round(prob_low::double, 2), round(prob_high::double, 2)] as shown
    from success_curves
    where $chosen
),
points as (
    select
        *,
        max(generated_tokens) over (partition by run_id, trace_id) as length,
        shown <> lag(shown) over (partition by run_id, trace_id order by position) as changes
    from rounded
)
select
    run_id,
    trace_id,
    position,
    label,
    round(prob::double, 4) as prob,
    round(prob_low::double, 4) as prob_low,
    round(prob_high::double, 4) as prob_high,
    rollouts
from points
where generated_tokens % (1 + length // 300) = 0 or generated_tokens = length or changes
union all by name
select
    run_id, trace_id, token_start as position, token_end, label, event_id, event_type, category,
    prob_delta, effect_size, _shade(is_set_aside, is_positive, prob_delta) as shade
from findings
where $chosen
union all by name
select run_id, trace_id, token_end - 1 as position, label, 'forced_answer' as event_type, prob
from forced_answers
where $chosen
order by position, event_type nulls first
