-- One row per run, model, condition and policy of a table of stopping decisions, and per depth if
-- asked. Percentiles are nearest-rank.
create or replace macro summarise_stops(decisions, by_depth := false) as table
select
    run_id,
    run_status,
    model_id,
    condition,
    policy,
    if(by_depth, task_depth, null) as task_depth,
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
    quantile_disc(latency_seconds, 0.95) as p95_latency_seconds
from query_table(decisions)
group by all;
