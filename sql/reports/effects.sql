-- The 20 largest effects, with those that the run brought after another had stored them. One that
-- several traces share counts once, and one that is set aside not at all.
with held as (
    select run_id, event_id from $view
    union all
    select run_id, event_id from memberships
),
measured as (
    select
        event_id,
        model_id,
        effect_size as size,
        md5_number(concat_ws(chr(31), query, context, label)) as finding
    from $view
    where prob_delta is not null and not is_set_aside
),
sizes as (
    select run_id, model_id, max(size) as size, arg_min(event_id, (-measured.size, event_id)) as event_id
    from held
    inner join measured using (event_id)
    where $chosen
    group by run_id, model_id, finding
),
largest as (
    select
        run_id,
        event_id,
        row_number() over (partition by run_id, model_id order by size desc, event_id) as place,
        count(*) over (partition by run_id, model_id) as effects
    from sizes
    qualify place <= 20
)
select
    largest.run_id,
    model_id,
    trace_id,
    event_id,
    query,
    coalesce(right(context, 16), '') as before,
    label,
    prob_delta,
    delta_low,
    delta_high,
    n_before,
    n_after,
    event_id in (select event_id from audits where verdict = 'ruled_out') as is_ruled_out,
    place,
    effects
from $view
inner join largest using (event_id)
order by place
