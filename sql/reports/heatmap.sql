select
    run_id,
    model_id,
    condition,
    task_depth,
    loop_index,
    $examples as examples,
    $accuracy as accuracy,
    _percent($accuracy) as percent,
    held_out_depth,
    held_out_loop
from accuracy_heatmap
where $chosen and $accuracy is not null
order by task_depth, loop_index
