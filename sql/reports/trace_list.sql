-- One row per run and trace, each run's largest effects first. It ends at $most rows, or after
-- $tokens generated tokens. `total` counts them all.
with searched as (
    select run_id, trace_id, bool_or(status = 'unresolved') as is_unresolved, any_value(success) as success,
        any_value(band) as band, any_value(follows) as follows
    from searches
    where $chosen
    group by all
),
pages as (
    select * from searched
    union all
    select run_id, trace_id, false, success, null, null
    from traces
    anti join searched using (run_id, trace_id)
    where $chosen
),
effects as (
    select run_id, trace_id, max(coalesce(effect_size, fork_size)) as largest
    from (from findings union all by name from answer_forks)
    where $chosen
    group by all
),
ranked as (
    select
        pages.*,
        traces.question_index,
        traces.generation_index,
        len(traces.token_offsets) as length,
        effects.largest,
        decided.conclusion,
        decided.is_lost,
        decided.event_id as deciding_event_id,
        row_number() over (
            partition by pages.run_id
            order by effects.largest desc nulls last, traces.question_index, traces.generation_index
        ) as place
    from pages
    inner join traces on traces.trace_id = pages.trace_id
    left join effects on effects.run_id = pages.run_id and effects.trace_id = pages.trace_id
    left join (from where_decided where $chosen) as decided
        on decided.run_id = pages.run_id and decided.trace_id = pages.trace_id
    where len($prefixes) = 0
        or len(list_filter($prefixes, lambda prefix: starts_with(pages.trace_id, prefix))) > 0
)
select * exclude (length, place), count(*) over () as total
from ranked
window so_far as (order by place, largest desc nulls last, run_id)
qualify row_number() over so_far <= $most and sum(length) over so_far - length < $tokens
order by place, largest desc nulls last, run_id
