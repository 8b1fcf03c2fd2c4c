-- One row per run, trace and scale searched. conclusion is the trace's: 'explained' (a finding or a
-- fork stands), 'still' or 'unresolved'. move_chance is the chance that its curve leaves every band of the width
-- band; it is at most 0.1 where it is still. status is about single steps: 'resolved', 'unresolved'
-- (it may hold more than was found) or 'unchecked' (bisection cannot tell). rollouts leaves out the
-- baseline and the fixed batches, and counts a shared rollout for the first trace that asked.
create or replace view searches as
with decided as (
    select
        run_id,
        trace_id,
        granularity,
        count(event_id) as events,
        count(*) filter (verdict = 'undecided') as undecided
    from stored.decisions
    group by run_id, trace_id, granularity
)
select
    searched.run_id,
    runs.status as run_status,
    searched.trace_id,
    traces.question_index,
    searched.granularity,
    runs.settings ->> 'search' as search,
    searched.status,
    searched.success,
    coalesce(decided.events, 0) as events,
    coalesce(decided.undecided, 0) as undecided,
    searched.expected_missed,
    searched.rollouts,
    searched.conclusion,
    searched.band,
    searched.move_chance,
    coalesce(runs.settings ->> 'outcome', 'success') as follows
from stored.searches as searched
left join decided using (run_id, trace_id, granularity)
left join stored.read_traces as traces
    on traces.reader_id = searched.run_id and traces.trace_id = searched.trace_id
left join runs on runs.run_id = searched.run_id;
