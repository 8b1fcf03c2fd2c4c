-- What a lens read along a trace. A long one keeps the positions up to 8 tokens before a finding or
-- a fork, and then those with the most surprising readouts: 120 at most, holding 1,500 readouts.
with found as (
    select event_id, trace_id, token_start from findings
    union all
    select event_id, trace_id, token_start from answer_forks
),
latents as (
    select * from latent_metatokens where $chosen
),
cells as (
    select distinct
        latents.run_id,
        latents.trace_id,
        readout_method,
        case position_frame
            when 'token' then position
            when 'offset' then found.token_start + position
        end as position,
        layer,
        label,
        category,
        readout_score,
        readout_cosine,
        readout_surprise
    from latents
    left join found on found.event_id = latents.source_event_id
),
places as (
    select
        run_id,
        trace_id,
        readout_method,
        position,
        count(*) as readouts,
        max(coalesce(readout_surprise, readout_score, readout_cosine)) as strongest
    from cells
    where position is not null
    group by all
),
kept as (
    select places.*, count(*) over (partition by run_id, places.trace_id, readout_method) as positions
    from places
    asof left join (select distinct trace_id, token_start from found) as next
        on next.trace_id = places.trace_id and next.token_start > places.position
    window so_far as (
        partition by run_id, places.trace_id, readout_method
        order by (next.token_start - position <= 8) is not true, strongest desc, position
    )
    qualify row_number() over so_far <= 120 and sum(readouts) over so_far - readouts < 1500
)
select
    cells.*,
    if(position < traces.prompt_length, '(prompt)', trace_text(traces, position, position + 1)) as token,
    kept.positions
from cells
inner join kept using (run_id, trace_id, readout_method, position)
inner join traces using (trace_id)
order by all
