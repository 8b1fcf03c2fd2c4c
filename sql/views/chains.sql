-- One row per linking run and longest path of latent → token → sentence links. A scale that the
-- path lacks is null. lead is how many tokens before its target the latent event was read.
create or replace view chains as
with to_sentences as (
    select links.run_id, links.source_event_id as token_event_id, links.target_event_id, links.strength
    from links
    semi join stored.pivotal_token as tokens on tokens.event_id = links.source_event_id
    semi join stored.thought_anchor as anchors on anchors.event_id = links.target_event_id
),
from_latents as (
    select links.run_id, links.source_event_id, links.target_event_id, links.strength
    from links
    semi join stored.latent_metatoken as latents on latents.event_id = links.source_event_id
),
paths as (
    select
        coalesce(from_latents.run_id, to_sentences.run_id) as run_id,
        from_latents.source_event_id as latent_event_id,
        coalesce(from_latents.target_event_id, to_sentences.token_event_id) as first_id,
        coalesce(to_sentences.target_event_id, from_latents.target_event_id) as last_id,
        from_latents.strength as latent_link_strength,
        to_sentences.strength as token_link_strength
    from from_latents
    full join to_sentences
        on to_sentences.run_id = from_latents.run_id
        and to_sentences.token_event_id = from_latents.target_event_id
)
select
    paths.run_id,
    runs.status as run_status,
    coalesce(tokens.trace_id, anchors.trace_id) as trace_id,
    coalesce(tokens.model_id, anchors.model_id) as model_id,
    coalesce(tokens.query, anchors.query) as query,
    paths.latent_event_id,
    latents.label as latent_label,
    latents.category as latent_category,
    latents.readout_method,
    latents.layer,
    case latents.position_frame
        when 'offset' then -latents.position
        else coalesce(tokens.position, anchors.token_start) - latents.position
    end as lead,
    latents.readout_score,
    latents.readout_cosine,
    paths.latent_link_strength,
    tokens.event_id as token_event_id,
    tokens.label as token_label,
    tokens.category as token_category,
    tokens.prob_delta as token_prob_delta,
    paths.token_link_strength,
    anchors.event_id as sentence_event_id,
    anchors.label as sentence_label,
    anchors.category as sentence_category,
    anchors.prob_delta as sentence_prob_delta,
    tokens.is_positive as token_is_positive,
    tokens.is_contradicted as token_is_contradicted,
    anchors.is_positive as sentence_is_positive,
    anchors.is_contradicted as sentence_is_contradicted,
    tokens.is_set_aside as token_is_set_aside,
    anchors.is_set_aside as sentence_is_set_aside,
    latents.readout_surprise
from paths
left join stored.latent_metatoken as latents on latents.event_id = paths.latent_event_id
left join _as_confirmed('stored.pivotal_token') as tokens on tokens.event_id = paths.first_id
left join _as_confirmed('stored.thought_anchor') as anchors on anchors.event_id = paths.last_id
left join runs on runs.run_id = paths.run_id
where coalesce(tokens.event_id, anchors.event_id) is not null;
