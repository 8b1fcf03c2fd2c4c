-- One row per audit run: how many imported pivots have each verdict.
create or replace view audit_summary as
select
    run_id,
    run_status,
    count(*) as pivots,
    count(*) filter (verdict = 'ruled_out') as ruled_out,
    count(*) filter (verdict = 'possible') as possible,
    count(*) filter (verdict = 'unverifiable') as unverifiable
from audits
group by run_id, run_status;
