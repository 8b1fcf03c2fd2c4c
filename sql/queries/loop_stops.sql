-- One row per condition of run $1, if it really stopped early.
select
    condition,
    examples,
    accuracy,
    exact_stop_rate as exact,
    early_stop_rate as early,
    late_stop_rate as late,
    cap_fallback_rate as capped,
    mean_loops,
    p50_latency_seconds
from stop_summary
where run_id = $1
order by all
