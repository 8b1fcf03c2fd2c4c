-- One row per condition of run $1, if its model has a direct head.
select
    condition,
    sum(both_right) as both_right,
    sum(r_right_c_wrong) as only_direct_right,
    sum(c_right_r_wrong) as only_coda_right,
    sum(both_wrong) as both_wrong
from direct_vs_coda
where run_id = $1
group by all
order by all
