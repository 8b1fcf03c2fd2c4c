-- What a lens read before one event. Its positions are offsets from that event.
select
    run_id,
    source_event_id,
    readout_method,
    position,
    layer,
    label,
    category,
    readout_score,
    readout_cosine,
    coalesce(right(context, 8), '') as token
from latent_metatokens
where $chosen and position_frame = 'offset'
order by all
