-- One row per run, trace and span of a table that has token_start and token_end, with its text. For
-- a table that covers whole traces: trace_text would go through the whole trace for each of its rows.
create or replace macro _span_texts(spans) as table
with tokens as (
    select
        reader_id as run_id,
        trace_id,
        unnest(range(prompt_length, prompt_length + len(token_offsets) - 1)) as position,
        unnest(_token_texts(text, token_offsets)) as token
    from stored.read_traces
),
places as (
    select *, unnest(range(token_start, token_end)) as position
    from (select distinct run_id, trace_id, token_start, token_end from query_table(spans))
)
select run_id, trace_id, token_start, token_end, string_agg(token, '' order by position) as label
from places
inner join tokens using (run_id, trace_id, position)
group by run_id, trace_id, token_start, token_end;
