-- One row per run, model, condition and example, with the answer that counts. For a looped model
-- that is its output, its real stop, or else the loop at the task's depth. A plain question, of depth 1
-- and with no steps, takes the last loop. For a bank or a search, accuracy is the share of a question's
-- graded samples, or of its baseline, that are right, and samples is their number.
create or replace view scored_examples as
with answers as (
    select *
    from stored.readout
    where coalesce(is_output, valid_answer is not null or (loop_index = task_depth and task_depth > 1))
        and stopped is null
    union all
    select *
    from stored.readout
    where stopped is not null or (task_depth = 1 and is_output is null and valid_answer is null)
    window example as (partition by run_id, model_id, condition, split, family, example_id)
    qualify loop_index = if(
        stopped is null and count(intermediate_correct) over example > 0, 1, max(loop_index) over example
    )
),
by_question as (
    select run_id, question_index, avg(success::integer) as accuracy, count(success) as samples
    from stored.assessments
    group by run_id, question_index
    union all
    select run_id, question_index, baseline_prob, baseline_samples
    from questions
    where baseline_samples > 0
),
examples as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        coalesce(cluster_id, _graph_of(example_id, query)) as cluster_id,
        task_depth,
        context,
        query,
        final_target as target,
        prediction,
        final_correct::double as accuracy,
        final_loss as nll,
        final_brier as brier
    from answers
    union all by name
    select
        question.run_id,
        question.dataset_item_id as example_id,
        md5(question.query) as cluster_id,
        question.query,
        array_to_string(question.answers, ' | ') as target,
        by_question.accuracy,
        by_question.samples::integer as samples
    from by_question
    inner join stored.questions as question using (run_id, question_index)
    where by_question.accuracy is not null
)
select
    examples.* exclude (samples) replace (coalesce(examples.model_id, runs.model_id) as model_id),
    runs.status as run_status,
    examples.samples
from examples
left join runs on runs.run_id = examples.run_id;
