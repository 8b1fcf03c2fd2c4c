-- One row per condition and part of a study's fits: the mean over its seeds.
create or replace macro study_means(run_ids) as table
select
    condition,
    split,
    count(*) as fits,
    any_value(examples) as examples,
    favg(accuracy) as accuracy,
    favg(four_group_accuracy) as four_group_accuracy,
    favg(nll) as nll,
    favg(brier) as brier,
    max(active_parameters) as active_parameters,
    max(macs) as macs,
    median(latency_p50_seconds) as latency_p50_seconds,
    median(latency_p95_seconds) as latency_p95_seconds
from study_fits
where list_contains(run_ids, run_id)
group by condition, split;
