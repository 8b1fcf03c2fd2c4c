-- One row per run, model, condition and loop. It is also split by depth, family or split where
-- asked; otherwise those columns are null. Intermediate figures count only the examples that still
-- have a step at that loop.
create or replace macro accuracy_by(by_depth := false, by_family := false, by_split := false) as table
with counted as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        loop_index,
        count(*) as examples,
        avg(final_correct::integer) as final_accuracy,
        count(intermediate_correct) as intermediate_examples,
        avg(intermediate_correct::integer) as intermediate_accuracy,
        avg(intermediate_loss) as intermediate_loss
    from stored.readout
    -- With one answer per example, each loop would hold other examples: that is no curve.
    where by_depth or valid_answer is null
    group by all
)
select
    counted.*,
    runs.status as run_status
from counted
left join runs on runs.run_id = counted.run_id;
