-- One row per example of a run that really stopped early, with the loops that it executed and its
-- latency.
create or replace view stop_decisions as
with executed as (
    select
        readouts.*,
        runs.settings ->> 'stop_policy' as policy,
        try_cast(runs.settings ->> 'loops' as integer) as budget,
        readouts.stopped as fires
    from readouts
    left join runs on runs.run_id = readouts.run_id
    where readouts.stopped is not null
)
select * from _stops_at('executed');
