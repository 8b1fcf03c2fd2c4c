-- One row: what regraded run $1 changed from its source.
with source as (
    select source_run_id as run_id from runs where run_id = $1
),
compared as (
    select
        count(*) as rollouts,
        count(*) filter (if(
            ours.success is null,
            ours.canonical_answer is distinct from theirs.canonical_answer,
            ours.success is distinct from theirs.success
        )) as changed
    from rollouts as ours
    inner join rollouts as theirs using (question_index, prefix_id, purpose, sample_index)
    where ours.run_id = $1 and theirs.run_id = (from source)
)
select
    compared.*,
    (select count(event_id) from decisions where run_id = (from source)) as source_events,
    (select count(event_id) from decisions where run_id = $1) as events
from compared
