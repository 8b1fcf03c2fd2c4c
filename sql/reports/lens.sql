-- How often the lens is right about each loop's own step or, if the tasks have no steps, the answer.
with cells as (
    select *, max(intermediate_examples) over (partition by run_id) > 0 as is_of_steps
    from lens_by_loop
    where $chosen
)
select
    run_id,
    model_id,
    condition,
    layer,
    loop_index,
    is_of_steps,
    if(is_of_steps, intermediate_examples, examples) as examples,
    if(is_of_steps, intermediate_accuracy, final_accuracy) as accuracy,
    _percent(accuracy) as percent
from cells
where accuracy is not null
order by layer, loop_index
