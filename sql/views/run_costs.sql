-- One row per run that stored rollouts: the tokens that were sampled for them, a judge's included,
-- and the seconds of its attempts. An attempt that was killed adds no seconds.
create or replace view run_costs as
with sampled as (
    select run_id, sum(coalesce(sampled_tokens, len(token_ids)))::bigint as tokens
    from stored.rollouts
    group by run_id
),
changes as (
    select
        run_id,
        status,
        epoch(recorded_at) - epoch(lag(recorded_at) over in_turn) as seconds
    from stored.runs
    window in_turn as (partition by run_id order by sequence)
),
timed as (
    select run_id, sum(seconds) filter (status <> 'running') as seconds
    from changes
    group by run_id
)
select
    sampled.run_id,
    runs.status as run_status,
    sampled.tokens,
    timed.seconds
from sampled
left join timed on timed.run_id = sampled.run_id
left join runs on runs.run_id = sampled.run_id;
