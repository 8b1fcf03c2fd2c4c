-- The 20 largest effects. One that several traces share counts once.
with sizes as (
    select
        run_id,
        model_id,
        max(abs(prob_delta)) as size,
        arg_min(event_id, (-abs(prob_delta), event_id)) as event_id
    from $view
    where $chosen and prob_delta is not null
    group by run_id, model_id, md5_number(concat_ws(chr(31), query, context, label))
),
largest as (
    select
        event_id,
        row_number() over (partition by run_id, model_id order by size desc, event_id) as place,
        count(*) over (partition by run_id, model_id) as effects
    from sizes
    qualify place <= 20
)
select
    run_id,
    model_id,
    query,
    coalesce(right(context, 16), '') as before,
    label,
    prob_delta,
    delta_low,
    delta_high,
    n_before,
    n_after,
    place,
    effects
from $view
inner join largest using (event_id)
order by place
