-- One row per run, model, condition and policy of a table of stopping decisions, and per depth or
-- cohort if asked. A cohort is null where the run does not record its training. Percentiles are
-- nearest-rank. joint_low and joint_high take a graph as one trial.
create or replace macro summarise_stops(decisions, by_depth := false, by_cohort := false) as table
with training as (
    select
        run_id,
        -- A controller that was trained apart may have had other counts than its executor.
        coalesce(
            try_cast(settings -> 'controller_depths' as integer[]),
            try_cast(settings -> '$.summary.model.controller_training.trained_depths' as integer[]),
            try_cast(settings -> 'train_depths' as integer[]),
            generate_series(1, try_cast(settings ->> 'train_max_depth' as integer))
        ) as depths
    from runs
),
placed as (
    select
        decided.*,
        if(by_depth, decided.task_depth, null) as depth_key,
        case
            when not by_cohort then null
            when list_contains(training.depths, decided.task_depth) then 'trained'
            when decided.task_depth < list_max(training.depths) then 'held_out'
            when decided.task_depth > list_max(training.depths) then 'unseen_depth'
        end as cohort
    from query_table(decisions) as decided
    left join training on training.run_id = decided.run_id
),
weighed as (
    select
        *,
        count(*) over (
            partition by run_id, model_id, condition, placed.policy, depth_key, cohort, graph_id
        ) as on_its_graph
    from placed
)
select
    run_id,
    run_status,
    model_id,
    condition,
    policy,
    depth_key as task_depth,
    count(*) as examples,
    avg(correct::integer) as accuracy,
    avg(complete_trajectory::integer) as complete_trajectory_accuracy,
    avg(exact_stop::integer) as exact_stop_rate,
    avg(early_stop::integer) as early_stop_rate,
    avg(late_stop::integer) as late_stop_rate,
    avg(cap_fallback::integer) as cap_fallback_rate,
    avg(joint_success::integer) as joint_success_rate,
    avg(executed_loops) as mean_loops,
    quantile_disc(executed_loops, 0.5) as p50_loops,
    quantile_disc(executed_loops, 0.95) as p95_loops,
    1 - sum(executed_loops) / sum(budget) as loop_savings_fraction,
    avg(latency_seconds) as mean_latency_seconds,
    quantile_disc(latency_seconds, 0.5) as p50_latency_seconds,
    quantile_disc(latency_seconds, 0.95) as p95_latency_seconds,
    cohort,
    count(distinct graph_id) as graphs,
    _wilson(joint_success_rate, examples ** 2 / sum(on_its_graph), -1) as joint_low,
    _wilson(joint_success_rate, examples ** 2 / sum(on_its_graph), 1) as joint_high
from weighed
group by run_id, run_status, model_id, condition, policy, depth_key, cohort;
