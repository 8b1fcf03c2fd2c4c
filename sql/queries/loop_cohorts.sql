-- One row per condition and cohort of run $1, if it really stopped and records its training.
select
    condition,
    cohort,
    graphs,
    examples,
    accuracy,
    exact_stop_rate as exact,
    early_stop_rate as early,
    late_stop_rate as late,
    cap_fallback_rate as capped,
    joint_success_rate as exact_and_right
from stop_cohorts
where run_id = $1 and cohort is not null
order by condition, list_position(['trained', 'held_out', 'unseen_depth'], cohort)
