-- One row per run, model, condition and example. Errors and the correct prefix look at loops up to
-- the depth, and first_final_correct_loop at all. A missing loop ends the prefix;
-- trajectory_correct is then null if nothing seen was wrong, or false if the run really stopped
-- there.
create or replace view example_outcomes as
with examples as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        task_depth,
        any_value(cluster_id) as cluster_id,
        any_value(query) as query,
        any_value(seed) as seed,
        any_value(initial_state) as initial_state,
        string_agg(intermediate_target, ' ' order by loop_index) as targets,
        string_agg(prediction, ' ' order by loop_index) as predictions,
        count(*) as executed_loops,
        count(intermediate_correct) as judged_steps,
        count(*) filter (intermediate_correct) as correct_steps,
        avg(intermediate_loss) as loss,
        min(loop_index) filter (not intermediate_correct) as first_error_loop,
        min(loop_index) filter (final_correct) as first_final_correct_loop,
        min(loop_index) filter (final_correct and loop_index >= task_depth)
            as first_correct_at_or_after_depth,
        -- A plain question, or an example that stopped short of its depth, is judged where it ended.
        if(
            any_value(task_depth) = 1 and count(intermediate_correct) + count(is_output) = 0,
            arg_max(final_correct, loop_index),
            bool_or(final_correct) filter (coalesce(
                is_output,
                loop_index = task_depth
                or (stopped and loop_index < task_depth)
                or (latency_seconds is not null and loop_index < task_depth)
                or valid_answer is not null
            ))
        ) as nominal_final_correct,
        bool_or(final_correct and loop_index < task_depth) filter (valid_answer is null)
            as early_final_match,
        arg_max(final_correct, loop_index) as last_correct,
        count(stopped) > 0 as could_stop,
        list(loop_index) filter (intermediate_correct) as correct_loops,
        list((loop_index, prediction) order by loop_index) filter (loop_index <= task_depth) as steps
    from stored.readout
    group by all
),
prefixes as (
    select
        *,
        if(judged_steps > 0, _run_length(correct_loops, 1), null) as correct_prefix_length,
        list_filter(steps[2:], lambda step, i: step[1] = steps[i][1] + 1) as neighbours
    from examples
),
outcomes as (
    select
        * exclude (could_stop, correct_loops, steps, neighbours),
        case
            when correct_prefix_length >= task_depth then true
            when first_error_loop is not null or (could_stop and judged_steps > 0) then false
        end as trajectory_correct,
        len(neighbours) as nominal_adjacent_pairs,
        len(list_filter(steps[2:], lambda step, i: step = (steps[i][1] + 1, steps[i][2])))
            as nominal_repeated_predictions
    from prefixes
)
select
    outcomes.* exclude (cluster_id, query),
    runs.status as run_status,
    coalesce(outcomes.cluster_id, _graph_of(outcomes.example_id, outcomes.query)) as graph_id
from outcomes
left join runs on runs.run_id = outcomes.run_id;
