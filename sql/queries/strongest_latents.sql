-- One row per distinct reading of run $1, the $2 strongest. Those before a finding that
-- is not set aside come first, and among them those that are not the lens's guess at its first
-- token, and then those that are past the prompt, whose end is only the chat template.
with set_aside as (
    select event_id
    from findings
    where is_set_aside
),
ranked as (
    select
        event_id,
        query,
        context,
        layer,
        token_id,
        row_number() over (
            order by
                position_frame <> 'offset' or coalesce(source_event_id in (from set_aside), false),
                position = -1,
                coalesce(context_end <= prompts.text_end, false),
                readout_surprise desc,
                readout_score desc,
                readout_cosine desc,
                event_id
        ) as place
    from latent_metatokens
    left join (
        select trace_id, token_offsets[1] as text_end from stored.traces
    ) as prompts using (trace_id)
    where run_id = $1
)
select arg_min(event_id, place) as event_id
from ranked
group by query, context, token_id
order by min(place)
limit $2
