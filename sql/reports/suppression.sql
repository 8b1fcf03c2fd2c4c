-- A trace's suppression matrix. Over 80 sentences, neighbours are joined by their largest excess.
with cells as (
    select *, ceil((1 + max(later_index) over (partition by run_id, trace_id)) / 80)::integer as joined
    from attention_suppression
    where $chosen
)
select
    run_id,
    trace_id,
    sentence_index // joined * joined as masked,
    later_index // joined * joined as later,
    max(excess) as excess,
    joined
from cells
group by all
order by all
