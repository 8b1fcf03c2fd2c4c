-- One row per sampled continuation of a prefix. prefix_token_ids includes the prompt, and
-- token_ids and text follow it. finish_reason is 'length' where the token budget cut it short.
-- In a search, purpose is 'estimate' for a fixed batch that no decision read, and otherwise
-- 'search'. In other runs it names the stage or the condition.
create or replace view rollouts as
select
    rollout.run_id,
    runs.status as run_status,
    rollout.question_index,
    rollout.prefix_id,
    rollout.purpose,
    rollout.sample_index,
    rollout.seed,
    rollout.prompt_length,
    len(rollout.prefix_token_ids) as prefix_length,
    rollout.prefix_token_ids,
    rollout.token_ids,
    list_transform(rollout.token_probs, lambda p: nullif(p, 0)) as token_probs,
    rollout.text,
    rollout.answer,
    rollout.success,
    rollout.finish_reason,
    rollout.canonical_answer
from stored.rollouts as rollout
left join runs on runs.run_id = rollout.run_id;
