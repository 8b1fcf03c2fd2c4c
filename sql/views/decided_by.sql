-- One row per run, field, value, axis and bin: how many traces were won, lost or otherwise turned
-- there. field is a column of source_fields, or null for all traces together. The axes are 'fifth',
-- 'part' and 'sentence_category', as in decided_places. traces counts all the searched traces with
-- that value, and placed those that have a place. These are counts, and no test stands behind them.
create or replace view decided_by as
with places as materialized (
    from decided_places
),
fields as (
    select distinct run_id, unnest([null] || coalesce(json_keys(source_fields), [])) as field
    from places
),
valued as (
    select
        places.* exclude (source_fields),
        fields.field,
        -- As a pointer, so that no column's name is read as a path.
        places.source_fields ->> ('/' || replace(replace(fields.field, '~', '~0'), '/', '~1')) as value
    from places
    inner join fields using (run_id)
),
binned as (
    select
        *,
        count(*) over alike as traces,
        count(result) over alike as placed,
        unnest(['fifth', 'part', 'sentence_category']) as axis,
        unnest([fifth::varchar, part, sentence_category]) as bin
    from valued
    window alike as (partition by run_id, field, value)
)
select
    run_id,
    run_status,
    field,
    value,
    axis,
    bin,
    count(*) filter (result = 'won') as won,
    count(*) filter (result = 'lost') as lost,
    count(*) filter (result = 'turned') as turned,
    placed,
    traces
from binned
where result is not null or placed = 0
group by run_id, run_status, field, value, axis, bin, placed, traces;
