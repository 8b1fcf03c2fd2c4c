-- One row per run, model, condition, stratum and value. The stratum is 'transient_length' or
-- 'cycle_period', and a null value holds the tasks of which it is unknown. low and high bound
-- trajectory_accuracy, with a graph as one trial. Depths are pooled.
create or replace view graph_strata as
with placed as (
    select
        outcomes.*,
        unnest(['transient_length', 'cycle_period']) as stratum,
        unnest([graphs.transient_length, graphs.cycle_period]) as value
    from pointer_graphs as graphs
    inner join example_outcomes as outcomes
        on outcomes.run_id = graphs.run_id
        and outcomes.model_id is not distinct from graphs.model_id
        and outcomes.condition is not distinct from graphs.condition
        and outcomes.example_id = graphs.example_id
),
by_graph as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        stratum,
        value,
        graph_id,
        count(*) as asked,
        sum(task_depth) as steps,
        count(trajectory_correct) as judged,
        count(*) filter (trajectory_correct) as whole,
        count(nominal_final_correct) as answered,
        count(*) filter (nominal_final_correct) as answered_right
    from placed
    group by all
)
select
    run_id,
    run_status,
    model_id,
    condition,
    stratum,
    value,
    count(*) as graphs,
    sum(asked)::bigint as examples,
    sum(steps) / sum(asked) as mean_depth,
    sum(answered_right) / nullif(sum(answered), 0) as final_accuracy,
    sum(judged)::bigint as judged_trajectories,
    sum(whole) / nullif(sum(judged), 0) as trajectory_accuracy,
    _graph_bound(whole, judged, -1) as low,
    _graph_bound(whole, judged, 1) as high
from by_graph
group by run_id, run_status, model_id, condition, stratum, value;
