-- One row per run and latent event whose direction was edited. delta is against the untouched
-- model, and excess against random edits of the same norm; each has a 95% interval. A 'specific'
-- effect clears both, and stands so far out among the random edits that p_value is at most 0.05.
create or replace view interventions as
with rates as (
    select
        *,
        len(successes_random) as random_directions,
        successes_untouched / samples as prob_untouched,
        successes_edited / samples as prob_edited,
        list_avg(successes_random) / samples as prob_random,
        len(list_filter(
            successes_random,
            lambda k: abs(k - successes_untouched) >= abs(successes_edited - successes_untouched)
        )) as random_as_large,
        -- The edit's rank by distance from the mean of all edits. That treats them all alike, so it
        -- is exact if the direction is one more random one, however much those differ.
        (list_sum(successes_random) + successes_edited) / (random_directions + 1) as centre,
        (1 + len(list_filter(
            successes_random, lambda k: reaches(abs(k - centre), abs(successes_edited - centre))
        ))) / (random_directions + 1) as p_value
    from stored.interventions
)
select
    rates.run_id,
    runs.status as run_status,
    rates.event_id,
    latents.trace_id,
    latents.model_id,
    latents.query,
    latents.label,
    latents.readout_method,
    latents.layer,
    rates.token_index,
    rates.mode,
    rates.strength,
    rates.state_norm,
    rates.edit_norm,
    rates.samples,
    rates.random_directions,
    rates.successes_untouched,
    rates.successes_edited,
    rates.successes_random,
    rates.truncated,
    rates.prob_untouched,
    rates.prob_edited,
    rates.prob_random,
    (rates.successes_edited - rates.successes_untouched) / rates.samples as delta,
    rates.delta_low,
    rates.delta_high,
    rates.prob_edited - rates.prob_random as excess,
    rates.excess_low,
    rates.excess_high,
    rates.random_as_large,
    case
        when rates.edit_norm <= 1e-6 * rates.state_norm then 'no_edit'
        when rates.delta_low <= 0 and rates.delta_high >= 0 then 'not_shown'
        when
            reaches(0.05, rates.p_value)
            and case when rates.delta_low > 0 then rates.excess_low > 0 else rates.excess_high < 0 end
            then 'specific'
        else 'unspecific'
    end as verdict,
    rates.p_value,
    rates.question_index
from rates
left join stored.latent_metatoken as latents on latents.event_id = rates.event_id
left join runs on runs.run_id = rates.run_id;
