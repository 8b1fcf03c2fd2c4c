-- One row per sampled continuation of a prefix. prefix_token_ids includes the prompt, and
-- token_ids and text follow it. finish_reason is 'length' where the token budget cut it short.
-- forced_text is what then closed it, and the answer that followed. In a search, purpose is
-- 'estimate' for a fixed batch that no decision read, 'search' for other samples, 'trace' for a
-- trace that was not sampled, 'likelihood' for a single token, and 'forced' for a point of
-- forced_answers. In other runs it names the stage or the condition.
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
    rollout.canonical_answer,
    rollout.forced_text is not null as is_forced,
    rollout.forced_text,
    rollout.judge_reply
from stored.rollouts as rollout
left join runs on runs.run_id = rollout.run_id
-- The pieces that fixed a question's budget are the starts of its first rollouts.
where rollout.purpose is distinct from 'budget';
