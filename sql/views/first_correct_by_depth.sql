-- One row per run, model, condition, task depth and first loop that matched the final target; null
-- for never. A loop before the depth may be a shortcut.
create or replace view first_correct_by_depth as
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    first_final_correct_loop,
    count(*) as examples
from example_outcomes
group by all;
