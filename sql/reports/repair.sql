-- Once the right answer has settled or, for tasks where it never does, at every loop. A null depth is
-- all depths together.
with pooled_and_apart as (
    from repair_damage
    union all by name
    from repair_damage_by_depth where task_depth is not null
)
select
    run_id,
    model_id,
    condition,
    task_depth,
    scope,
    loop_index,
    examples,
    wrong_to_right,
    wrong_denominator,
    repair_rate,
    right_to_wrong,
    right_denominator,
    damage_rate,
    net_gain
from pooled_and_apart
where $chosen
qualify (scope = 'post_nominal') = bool_or(scope = 'post_nominal') over (
    partition by run_id, model_id, condition, task_depth
)
order by loop_index
