-- The rank of each tracked token along a trace, by layer, and the measured chance of each answer.
with own as (
    select * from tracks where $chosen
),
names as (
    select distinct run_id, trace_id, role, role || ' «' || trim(label) || '»' || if(
        trim(label) = trim(text), '', ' of ' || text
    ) as name, text
    from own
    -- A right trace's own answer is the gold one again.
    qualify role <> 'own' or not bool_or(role = 'gold') over (partition by run_id, trace_id, token_id)
),
cells as (
    select
        *,
        coalesce(lead(generated_tokens) over (
            partition by run_id, trace_id, role, text, layer order by position
        ), generated_tokens + 1) as until
    from own
    inner join names using (run_id, trace_id, role, text)
)
select run_id, trace_id, name, layer, generated_tokens, until, rank, readout_score, null as chance
from cells
union all
select run_id, trace_id, name, null, generated_tokens, until, null, null, curves.probs[generated_tokens + 1]
from cells
inner join _tracked_curves() as curves using (run_id, trace_id, role)
qualify layer = min(layer) over (partition by run_id)
order by all
