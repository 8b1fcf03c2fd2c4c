-- One row per run, model, condition. It is also split by depth, family or split where asked;
-- otherwise those columns are null. loss is the mean over examples of each one's mean;
-- intermediate_accuracy pools steps; final_accuracy is read at the task's depth. Each rate follows
-- its denominator.
create or replace macro outcomes_by(by_depth := false, by_family := false, by_split := false) as table
with counted as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        count(*) as examples,
        avg(loss) as loss,
        sum(judged_steps) as judged_steps,
        sum(correct_steps) / nullif(sum(judged_steps), 0) as intermediate_accuracy,
        count(trajectory_correct) as judged_trajectories,
        avg(trajectory_correct::integer) as trajectory_accuracy,
        count(nominal_final_correct) as judged_answers,
        avg(nominal_final_correct::integer) as final_accuracy,
        avg(correct_prefix_length) as mean_correct_prefix_length,
        count(*) filter (early_final_match) as early_final_matches,
        sum(nominal_adjacent_pairs) as nominal_adjacent_pairs,
        sum(nominal_repeated_predictions) as nominal_repeated_predictions
    from example_outcomes
    group by all
)
select
    counted.*,
    try_cast(runs.settings ->> 'train_max_depth' as integer) as train_max_depth,
    counted.task_depth - train_max_depth as steps_beyond_training,
    runs.status as run_status
from counted
left join runs on runs.run_id = counted.run_id;
