-- One row per condition and depth of run $1, if it gives one answer per example.
select
    condition,
    task_depth,
    examples,
    correct,
    accuracy,
    invalid,
    truncated
from single_answer_accuracy
where run_id = $1
order by all
