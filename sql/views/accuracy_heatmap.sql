-- One row per run, model, condition, task depth and loop. Past the depth of a continuing task,
-- final_accuracy is only an observation. The held_out columns say that training never had this
-- depth, or this many loops; they are null where the run does not record its training.
create or replace view accuracy_heatmap as
with training as (
    select
        run_id,
        try_cast(settings ->> 'train_max_depth' as integer) as max_depth,
        try_cast(settings -> 'train_depths' as integer[]) as depths
    from runs
)
select
    cells.* exclude (family, split),
    cells.loop_index > cells.task_depth as post_completion,
    coalesce(
        not list_contains(training.depths, cells.task_depth), cells.task_depth > training.max_depth
    ) as held_out_depth,
    cells.loop_index > training.max_depth as held_out_loop
from accuracy_by(by_depth := true) as cells
left join training on training.run_id = cells.run_id;
