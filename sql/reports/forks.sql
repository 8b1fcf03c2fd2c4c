-- A run's 20 largest forks. One that several traces share counts once, and one that is set aside not
-- at all.
with forks as (
    select distinct on (run_id, query, context, label, answer) *
    from answer_forks
    where $chosen and not is_set_aside
    order by event_id
)
select
    run_id, query, label, answer, answer_before, answer_after, answer_delta, delta_low, delta_high,
    trace_id, event_id
from forks
qualify row_number() over (partition by run_id order by fork_size desc, event_id) <= 20
order by run_id, fork_size desc, event_id
