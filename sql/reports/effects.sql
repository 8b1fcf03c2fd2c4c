-- The 20 largest effects. One that several traces share counts once.
with effects as (
    select distinct on (run_id, model_id, query, context, label)
        run_id, model_id, event_id, query, coalesce(right(context, 16), '') as before, label,
        prob_delta, delta_low, delta_high, n_before, n_after
    from $view
    where $chosen and prob_delta is not null
    order by abs(prob_delta) desc, event_id
)
select
    * exclude (event_id),
    row_number() over (partition by run_id, model_id order by abs(prob_delta) desc, event_id) as place,
    count(*) over (partition by run_id, model_id) as effects
from effects
qualify place <= 20
order by place
