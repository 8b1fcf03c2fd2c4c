-- One row per run, model, condition, task depth and loop from that depth on: accuracy with more
-- loops, against keeping the answer given at the depth, on the same examples.
create or replace view hold_at_depth as
with paired as (
    select
        *,
        bool_or(final_correct) filter (loop_index = task_depth) over (
            partition by run_id, model_id, condition, split, family, example_id
        ) as held_correct
    from readouts
    where loop_index >= task_depth and valid_answer is null
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    loop_index,
    count(*) as examples,
    avg(final_correct::integer) as final_accuracy,
    avg(held_correct::integer) as hold_accuracy,
    avg(final_correct::integer - held_correct::integer) as gain_over_holding
from paired
where held_correct is not null
group by all;
