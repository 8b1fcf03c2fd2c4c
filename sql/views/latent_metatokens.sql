-- One row per token that a lens read at one layer and position. Either readout_score (a
-- probability) or readout_cosine is set. Neither is an effect on success. readout_surprise is how
-- many standard deviations that is above the token's usual level at that layer. A readout is_shared
-- if every trace of its question passes through its state.
create or replace view latent_metatokens as
select
    latents.event_id,
    latents.event_type,
    latents.run_id,
    runs.status as run_status,
    latents.trace_id,
    latents.model_id,
    latents.dataset_id,
    latents.dataset_item_id,
    latents.task_type,
    latents.query,
    coalesce(latents.context, left(traces.text, latents.context_end)) as context,
    latents.context_end,
    latents.label,
    latents.category,
    latents.position,
    latents.position_frame,
    latents.source_event_id,
    latents.layer,
    latents.layer_name,
    latents.token_id,
    latents.rank,
    latents.readout_method,
    latents.readout_score,
    latents.readout_cosine,
    latents.search_method,
    latents.tags,
    latents.metadata,
    latents.timestamp,
    latents.readout_surprise,
    latents.is_shared
from stored.latent_metatoken as latents
left join runs on runs.run_id = latents.run_id
left join stored.read_traces as traces
    on traces.reader_id = latents.run_id and traces.trace_id = latents.trace_id;
