-- One row per run, oldest first: what `pts runs` prints. events includes those that a run brought
-- after another had stored them. It is null for a retracted run, and for the damaged runs in $1.
with held as (
    select run_id, event_id from stored.events where not list_contains($1::varchar[], run_id)
    union
    select run_id, event_id from stored.memberships where not list_contains($1::varchar[], run_id)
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
    if(runs.status in ('retracted', 'damaged'), null, coalesce(counts.events, 0)) as events,
    runs.name,
    runs.tags,
    runs.settings
from runs
left join counts on counts.run_id = runs.run_id
order by runs.run_number
