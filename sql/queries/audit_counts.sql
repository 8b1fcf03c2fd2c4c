-- One row: the verdicts of audit run $1.
select
    count(*) as pivots,
    count(*) filter (verdict = 'ruled_out') as ruled_out,
    count(*) filter (verdict = 'possible') as possible,
    count(*) filter (verdict = 'unverifiable') as unverifiable
from audits
where run_id = $1
