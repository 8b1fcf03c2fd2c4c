-- One row per run, model, readout method and layer. The columns of the scale that a method does
-- not use are null.
create or replace view latent_summary as
select
    run_id,
    run_status,
    model_id,
    readout_method,
    layer,
    count(*) as events,
    count(distinct label) as distinct_labels,
    avg(readout_score) as mean_readout_score,
    max(readout_score) as max_readout_score,
    avg(readout_cosine) as mean_readout_cosine,
    max(readout_cosine) as max_readout_cosine,
    count(*) filter (_stands_out(readout_surprise)) as standing_out,
    max(readout_surprise) as max_readout_surprise
from latent_metatokens
group by run_id, run_status, model_id, readout_method, layer;
