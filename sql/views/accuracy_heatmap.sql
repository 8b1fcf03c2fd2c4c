-- One row per run, model, condition, task depth and loop. Past the depth of a continuing task,
-- final_accuracy is only an observation.
create or replace view accuracy_heatmap as
select
    * exclude (family, split),
    loop_index > task_depth as post_completion
from accuracy_by(by_depth := true);
