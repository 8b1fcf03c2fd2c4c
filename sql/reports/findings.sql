-- The $most largest effects among a run's findings, with those that it brought second.
select
    event_id,
    event_type,
    trace_id,
    model_id,
    query,
    right(context, 200) as context_tail,
    label,
    category,
    prob_before,
    prob_after,
    prob_delta,
    delta_low,
    delta_high,
    n_before,
    n_after,
    event_id in (select event_id from audits where verdict = 'ruled_out') as is_ruled_out,
    count(*) over () as total
from findings
where not is_set_aside and ($chosen or event_id in (select event_id from memberships where $chosen))
order by effect_size desc, event_id
limit $most
