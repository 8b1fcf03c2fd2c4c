-- The $most strongest chains through each event. Whole ones come first, and then those whose latent
-- token was read over one token ahead, where a lens is not just guessing the next one.
with members as (
    select *, unnest([token_event_id, sentence_event_id]) as event_id
    from chains
),
-- Several runs may have linked the same events.
once as (
    select distinct on (event_id, latent_event_id, token_event_id, sentence_event_id) *
    from members
    where $chosen
    order by run_id
)
select
    event_id,
    run_id,
    latent_label,
    readout_method,
    layer,
    lead,
    readout_score,
    readout_cosine,
    token_label,
    token_prob_delta,
    _shade(token_is_set_aside, token_is_positive, token_prob_delta) as token_shade,
    sentence_label,
    sentence_prob_delta,
    _shade(sentence_is_set_aside, sentence_is_positive, sentence_prob_delta) as sentence_shade,
    count(*) over (partition by event_id) as total,
    row_number() over (
        partition by event_id
        order by
            latent_event_id is null,
            token_event_id is null or sentence_event_id is null,
            lead <= 1,
            readout_surprise desc,
            latent_link_strength desc,
            run_id,
            readout_score desc,
            readout_cosine desc,
            latent_event_id,
            token_event_id,
            sentence_event_id
    ) as place
from once
qualify place <= $most
order by event_id, place
