-- One row per run, model, condition and variant: a task whose id ends in -steps-N, or whose rule
-- table and start are asked at another depth too. It says how its first d answers agree with those
-- of the deepest variant in the run, and where a stop head would first have fired, at 0.5.
create or replace view paired_steps as
with variants as (
    select
        *,
        regexp_replace(example_id, '-steps-\d+$', '') as source_id,
        _graph_of(example_id, query) as table_id,
        task_depth = max(task_depth) over alike as is_deepest
    from readouts
    where valid_answer is null
    window alike as (partition by run_id, model_id, condition, _graph_of(example_id, query), initial_state)
    qualify source_id <> example_id or min(task_depth) over alike < max(task_depth) over alike
),
compared as (
    select
        *,
        arg_min(prediction, example_id) filter (is_deepest) over (
            partition by run_id, model_id, condition, table_id, initial_state, loop_index
        ) as deepest_answer
    from variants
),
pairs as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        source_id,
        task_depth as requested_depth,
        count(deepest_answer) filter (loop_index <= task_depth) as compared_loops,
        avg((prediction = deepest_answer)::integer) filter (loop_index <= task_depth)
            as common_prefix_prediction_agreement,
        count(stop_probability) > 0 as has_head,
        min(loop_index) filter (stop_probability >= 0.5) as first_stop_loop,
        count(*) filter (loop_index <= task_depth and prediction <> deepest_answer)
            as common_prefix_disagreements,
        is_deepest,
        graph_id
    from compared
    group by all
)
select
    pairs.* exclude (has_head, common_prefix_disagreements, is_deepest, graph_id),
    outcomes.run_status,
    outcomes.trajectory_correct,
    if(has_head, coalesce(first_stop_loop = requested_depth, false), null) as exact_stop,
    if(has_head, coalesce(first_stop_loop < requested_depth, false), null) as early_stop,
    if(has_head, first_stop_loop is null, null) as cap_fallback,
    pairs.common_prefix_disagreements,
    pairs.is_deepest,
    pairs.graph_id
from pairs
inner join example_outcomes as outcomes
    on outcomes.run_id = pairs.run_id
    and outcomes.model_id is not distinct from pairs.model_id
    and outcomes.condition is not distinct from pairs.condition
    and outcomes.split is not distinct from pairs.split
    and outcomes.family is not distinct from pairs.family
    and outcomes.example_id = pairs.example_id;
