-- One row per finding or fork whose trace is stored, strongest first. Traces that share a prefix
-- repeat a finding, and those rows have one sameness.
with kinds as (
    select *, effect_size as size, null as canonical_answer from findings
    union all by name
    select *, fork_size as size from answer_forks
)
select
    kinds.event_id,
    kinds.run_id,
    kinds.trace_id,
    kinds.token_start,
    kinds.token_end,
    kinds.canonical_answer,
    kinds.size,
    md5(concat_ws(
        ' ', kinds.event_type, traces.question_index, kinds.token_start, kinds.canonical_answer,
        traces.token_ids[:kinds.token_end]
    )) as sameness
from kinds
inner join stored.traces as traces on traces.trace_id = kinds.trace_id
order by kinds.size desc, kinds.event_id;
