-- One row per run, model, condition and task depth, for runs that give one answer per example,
-- such as a baseline. Invalid answers stay in the denominator.
create or replace view single_answer_accuracy as
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    count(*) as examples,
    count(*) filter (final_correct) as correct,
    avg(final_correct::integer) as accuracy,
    count(*) filter (not valid_answer) as invalid,
    count(*) filter (truncated) as truncated
from readouts
where valid_answer is not null
group by all;
