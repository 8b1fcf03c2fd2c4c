-- One row per finding, fork or latent event of the runs in $1, or of all: a links.nodes.Node.
with kinds as (
    select * from stored.pivotal_token
    union all by name
    select * from stored.thought_anchor
    union all by name
    select * from stored.decisive_span
    union all by name
    select * from stored.answer_fork
    union all by name
    select * from stored.latent_metatoken
)
select
    event_id,
    granularity,
    coalesce(nullif(origin_run_id, ''), run_id),
    model_id,
    case when position_frame <> 'offset' then query end,
    trace_id,
    position,
    token_start,
    token_end,
    label,
    category,
    layer,
    readout_method,
    source_event_id,
    readout_surprise,
    is_shared,
    case when context is null then context_end end,
    case when position_frame = 'offset' then '' else context end
from kinds
where
    $1::varchar[] is null
    or list_contains($1::varchar[], run_id)
    or event_id in (
        select event_id from stored.memberships where list_contains($1::varchar[], run_id)
    )
order by sequence
