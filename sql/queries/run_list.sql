-- One row per run, oldest first: what `pts runs` prints. events includes those that a run
-- brought after another had stored them.
with held as (
    select run_id, event_id from events
    union
    select run_id, event_id from memberships
),
counts as (
    select
        run_id,
        count(*) as events
    from held
    group by run_id
)
select
    runs.run_id,
    runs.kind,
    runs.status,
    runs.started_at,
    runs.settings ->> 'granularity' as granularity,
    runs.model_id,
    runs.dataset_id,
    runs.grader,
    coalesce(counts.events, 0) as events
from runs
left join counts on counts.run_id = runs.run_id
order by runs.run_number
