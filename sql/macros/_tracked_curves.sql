-- For each run of `pts probe` and trace, the measured chance of its gold answer and of its own.
create or replace macro _tracked_curves() as table
with probed as (
    select distinct track.run_id, runs.source_run_id, track.trace_id
    from stored.tracks as track
    inner join runs on runs.run_id = track.run_id
)
select probed.run_id, probed.trace_id, 'gold' as role, curve.probs
from probed
inner join stored.curves as curve on (curve.run_id, curve.trace_id) = (probed.source_run_id, probed.trace_id)
union all
select distinct probed.run_id, probed.trace_id, 'own', curve.probs
from probed
inner join stored.searches as search on (search.run_id, search.trace_id) = (probed.source_run_id, probed.trace_id)
inner join stored.answer_curves as curve
    on (curve.run_id, curve.trace_id) = (search.run_id, search.trace_id)
    and curve.canonical_answer = search.canonical_answer;
