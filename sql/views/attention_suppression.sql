-- One row per run of `pts attention`, trace, sentence and later sentence: Thought Anchors' suppression
-- matrix. log_kl is the mean ln KL of the later one's predictions when no head may attend to the first.
-- excess is that less its mean over all the sentences before the later one.
create or replace view attention_suppression as
with cells as (
    select
        run_id,
        trace_id,
        sentence_index,
        (sentence_index + generate_subscripts(log_kls, 1))::integer as later_index,
        unnest(log_kls) as log_kl
    from stored.suppressions
)
select
    cells.run_id,
    runs.status as run_status,
    cells.* exclude (run_id),
    cells.log_kl - avg(cells.log_kl) over (partition by cells.run_id, trace_id, later_index) as excess
from cells
left join runs on runs.run_id = cells.run_id;
