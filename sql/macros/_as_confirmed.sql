-- Stored events, each with the direction that its search decided on, which older rows have only in
-- `decisions`. A finding is contradicted if its estimate does not go that way. That, or resting on
-- forced answers, sets it aside with no size to be ranked by. CausalReasoningEvent has the same.
create or replace macro _as_confirmed(stored_events) as table
with directions as (
    select run_id, event_id, if(max(sign) > 0, 'positive', 'negative') as direction
    from stored.decisions
    where event_id is not null and canonical_answer is null
    group by run_id, event_id
),
directed as (
    select found.* replace (
        coalesce(directions.direction = 'positive', found.is_positive) as is_positive,
        if(directions.direction is null, found.tags, list_transform(
            found.tags, lambda tag: if(tag in ('positive', 'negative'), directions.direction, tag)
        )) as tags
    )
    from query_table(stored_events) as found
    left join directions on directions.run_id = found.run_id and directions.event_id = found.event_id
),
judged as (
    select
        *,
        coalesce(
            trace_id is not null and (is_positive and prob_delta <= 0 or not is_positive and prob_delta >= 0),
            false
        ) as is_contradicted
    from directed
)
select
    *,
    is_contradicted or coalesce(rests_on_forcing, false) as is_set_aside,
    if(is_set_aside, 0, abs(prob_delta)) as effect_size
from judged;
