-- What a lens read before one event. Its positions are offsets from that event. With no trace to
-- give a position's token, it is what the context has grown by, or else the context's last word.
with latents as (
    select * from latent_metatokens where $chosen and position_frame = 'offset'
),
places as (
    select run_id, source_event_id, readout_method, position, min(context) as context
    from latents
    group by all
),
tokens as (
    select
        * exclude (context),
        coalesce(
            if(lag(position) over earlier = position - 1, context[length(lag(context) over earlier) + 1:], null),
            regexp_extract(right(context, 20), '\s?\S*\z'),
            ''
        ) as token
    from places
    window earlier as (partition by run_id, source_event_id, readout_method order by position)
)
select tokens.*, layer, label, category, readout_score, readout_cosine, readout_surprise
from latents
inner join tokens
    on (tokens.run_id, tokens.source_event_id, tokens.position) = (latents.run_id, latents.source_event_id, latents.position)
    and tokens.readout_method is not distinct from latents.readout_method
order by all
