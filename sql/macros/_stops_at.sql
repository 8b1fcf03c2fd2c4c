-- One row per example of a table of readouts that has the columns policy, budget and fires: what
-- stopping at the first loop that fires, or else the last, gives. Only a policy that fires stops
-- exactly, early or late.
create or replace macro _stops_at(loops) as table
with placed as (
    select
        *,
        coalesce(min(loop_index) filter (fires) over example, max(loop_index) over example) as stop_loop
    from query_table(loops)
    window example as (partition by run_id, model_id, condition, split, family, example_id)
),
decisions as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        run_status,
        task_depth,
        policy,
        budget,
        stop_loop as executed_loops,
        arg_max_null(prediction, loop_index) as prediction,
        arg_max_null(final_target, loop_index) as target,
        arg_max_null(final_correct, loop_index) as correct,
        if(count(intermediate_correct) > 0, count(*) filter (intermediate_correct) = task_depth, null)
            as complete_trajectory,
        arg_max_null(predicted_margin, loop_index) as predicted_margin,
        arg_max_null(answer_entropy, loop_index) as answer_entropy,
        arg_max_null(stop_probability, loop_index) as stop_probability,
        max(latency_seconds) as latency_seconds,
        coalesce(bool_or(fires), false) as fired,
        any_value(graph_id) as graph_id
    from placed
    where loop_index <= stop_loop
    group by run_id, model_id, condition, split, family, example_id, run_status, task_depth, policy, budget, stop_loop
)
select
    * exclude (fired, graph_id),
    fired and executed_loops = task_depth as exact_stop,
    fired and executed_loops < task_depth as early_stop,
    fired and executed_loops > task_depth as late_stop,
    if(not fired and executed_loops < budget, null, not fired) as cap_fallback,
    exact_stop and correct as joint_success,
    graph_id
from decisions;
