-- Where a run's traces were decided: all together, and by each column that tells them apart. Those are
-- the 20 columns with the fewest values, and each one's 8 commonest values.
with counted as (
    select
        *,
        dense_rank() over (partition by run_id, field order by traces desc, value) as place,
        sum(placed) over (partition by run_id) as any_placed
    from decided_by
    where axis <> 'part'
),
sized as (
    select *, max(place) over (partition by run_id, field) as "values"
    from counted
    where any_placed > 0
    qualify field is null or "values" > 1
),
offered as (
    select *
    from sized
    qualify dense_rank() over (partition by run_id order by "values", field) <= 21
)
select
    run_id, field, left(value, 80) as value, axis, bin, won, lost, turned, placed, traces, place, "values"
from offered
where $chosen and place <= 8
order by place, axis, bin
