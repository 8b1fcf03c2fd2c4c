-- One row per question that a run has finished with. skip_reason is null if it was searched.
-- The baseline is the first batch from the bare prompt, which decided whether to search it.
-- source_id and source_fields are the dataset's own id and other columns. max_new_tokens is the
-- budget of its rollouts.
create or replace view questions as
with budgets as materialized (
    select run_id, (settings ->> 'num_samples')::integer as samples from runs
),
marked as (
    select
        rollout.*,
        len(rollout.prefix_token_ids) = rollout.prompt_length
        and rollout.purpose = 'search'
        and rollout.sample_index < budgets.samples as is_baseline
    from stored.rollouts as rollout
    left join budgets on budgets.run_id = rollout.run_id
    where rollout.purpose not in ('budget', 'trace', 'likelihood', 'forced')
),
sampled as (
    select
        run_id,
        question_index,
        count(*) as rollouts,
        count(*) filter (finish_reason = 'length') as truncated_rollouts,
        count(forced_text) as forced_rollouts,
        count(*) filter (answer is null) as unanswered_rollouts,
        count(success) filter (is_baseline) as baseline_samples,
        avg(success::integer) filter (is_baseline) as baseline_prob
    from marked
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
    coalesce(sampled.truncated_rollouts, 0) as truncated_rollouts,
    -- A pattern, a judge or a grader of the user's own names no answers.
    case when not contains(question.grader, ':') then
        coalesce(sampled.unanswered_rollouts, 0)
    end as unanswered_rollouts,
    question.history,
    question.source_id,
    question.source_fields,
    coalesce(question.max_new_tokens, (runs.settings ->> 'max_new_tokens')::integer) as max_new_tokens,
    coalesce(sampled.forced_rollouts, 0) as forced_rollouts
from stored.questions as question
left join sampled
    on sampled.run_id = question.run_id and sampled.question_index = question.question_index
left join runs on runs.run_id = question.run_id;
