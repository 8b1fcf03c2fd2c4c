-- Once the right answer has settled or, for tasks where it never does, at every loop.
select
    run_id,
    model_id,
    condition,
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
from repair_damage
where $chosen
qualify (scope = 'post_nominal') = bool_or(scope = 'post_nominal') over (
    partition by run_id, model_id, condition
)
order by loop_index
