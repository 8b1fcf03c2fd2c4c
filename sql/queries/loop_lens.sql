-- One row per loop and layer of run $1: how often the lens is right about the step, or else the answer.
select
    layer,
    loop_index,
    _percent(if(
        max(intermediate_examples) over () > 0, intermediate_accuracy, final_accuracy
    )) as percent
from lens_by_loop
where run_id = $1
order by all
