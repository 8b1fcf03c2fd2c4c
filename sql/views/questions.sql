-- One row per question that a run has finished with. skip_reason is null if it was searched.
-- The baseline is the success rate of the rollouts from the bare prompt.
create or replace view questions as
with sampled as (
    select
        run_id,
        question_index,
        count(*) as rollouts,
        count(*) filter (finish_reason = 'length') as truncated_rollouts,
        count(success) filter (len(prefix_token_ids) = prompt_length) as baseline_samples,
        avg(success::integer) filter (len(prefix_token_ids) = prompt_length) as baseline_prob
    from stored.rollouts
    group by run_id, question_index
)
select
    question.run_id,
    runs.status as run_status,
    question.question_index,
    question.dataset_item_id,
    question.query,
    question.answers,
    question.grader,
    question.prompt_length,
    question.skip_reason,
    sampled.baseline_prob,
    coalesce(sampled.baseline_samples, 0) as baseline_samples,
    coalesce(sampled.rollouts, 0) as rollouts,
    coalesce(sampled.truncated_rollouts, 0) as truncated_rollouts
from stored.questions as question
left join sampled
    on sampled.run_id = question.run_id and sampled.question_index = question.question_index
left join runs on runs.run_id = question.run_id;
