-- One row per run of `pts attention` and head. kurtosis is that of its vertical scores, a trace's mean
-- attention to each sentence from those four or more later, averaged over the traces with eight or more
-- sentences. The 20 highest narrow attention most onto few sentences, and are the receivers.
create or replace view receiver_heads as
with by_trace as (
    select run_id, layer, head, list_aggregate(scores::double[], 'kurtosis_pop') as kurtosis
    from (
        -- The aggregate takes a tiny variance for none, so the scale goes first.
        select * replace (list_transform(scores, lambda s: s / nullif(list_max(scores), 0)) as scores)
        from stored.head_scores
        where len(scores) >= 4
    )
),
heads as (
    select run_id, layer, head, count(kurtosis) as traces, favg(kurtosis) as kurtosis
    from by_trace
    where isfinite(kurtosis)
    group by run_id, layer, head
)
select
    heads.run_id,
    runs.status as run_status,
    heads.* exclude (run_id),
    row_number() over (partition by heads.run_id order by kurtosis desc, layer, head) <= 20 as is_receiver
from heads
left join runs on runs.run_id = heads.run_id;
