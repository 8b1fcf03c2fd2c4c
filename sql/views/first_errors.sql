-- One row per run, model, condition, task depth and loop of the first wrong step. outcome is
-- 'error', 'none', or 'unobserved' where a stop or a missing loop came before any error; the last
-- two have no loop. share is of the depth's examples.
create or replace view first_errors as
with placed as (
    select
        *,
        case
            when correct_prefix_length >= task_depth then 'none'
            when first_error_loop = correct_prefix_length + 1 then 'error'
            else 'unobserved'
        end as outcome
    from example_outcomes
    where correct_prefix_length is not null
),
counted as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        task_depth,
        outcome,
        if(outcome = 'error', first_error_loop, null) as first_error_loop,
        count(*) as examples,
        count(distinct graph_id) as graphs
    from placed
    group by all
)
select
    *,
    examples / sum(examples) over (partition by run_id, model_id, condition, task_depth) as share
from counted;
