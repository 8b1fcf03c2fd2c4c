-- One row per run, model, condition, task depth and step: accuracy among the examples that got
-- every earlier step right, and were observed at this one.
create or replace view conditional_transitions as
with steps as (
    select
        *,
        unnest(generate_series(1, task_depth)) as loop_index
    from example_outcomes
    where correct_prefix_length is not null
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    loop_index,
    count(*) filter (
        correct_prefix_length >= loop_index
        or (correct_prefix_length = loop_index - 1 and first_error_loop = loop_index)
    ) as at_risk,
    count(*) filter (correct_prefix_length >= loop_index) as correct,
    correct / nullif(at_risk, 0) as accuracy
from steps
group by run_id, run_status, model_id, condition, task_depth, loop_index;
