-- The fitted chance of each final answer along a trace, and its forks. A long curve is thinned to
-- about 150 points, and those beside a change of 0.02.
with points as (
    select
        *,
        max(generated_tokens) over (partition by run_id, trace_id) as length,
        greatest(abs(prob - lag(prob) over along), abs(prob - lead(prob) over along)) as change
    from answer_curves
    where $chosen
    window along as (partition by run_id, trace_id, canonical_answer order by position)
)
select
    run_id,
    trace_id,
    position,
    answer,
    is_own,
    round(prob::double, 4) as prob,
    round(prob_low::double, 4) as prob_low,
    round(prob_high::double, 4) as prob_high
from points
where generated_tokens % (1 + length // 150) = 0 or generated_tokens = length or change >= 0.02
union all by name
select
    run_id, trace_id, token_start as position, token_end, label, event_id, event_type, category,
    answer, answer_delta, fork_size, _shade(is_set_aside, is_gain, answer_delta) as shade
from answer_forks
where $chosen
order by position, event_type nulls first, answer
