-- The one rule for thresholds: each judges its own scale alone, and a null one judges nothing.
-- EventFilter has the same for events in memory.
create or replace macro _passes(
    granularity, effect_size, readout, min_prob_delta, min_readout_score
) as
case
    when granularity in ('token', 'sentence', 'span') then
        min_prob_delta is null or reaches(effect_size, min_prob_delta)
    when granularity = 'latent' then min_readout_score is null or reaches(readout, min_readout_score)
    else true
end;
