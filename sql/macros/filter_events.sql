-- One row per event that passes, with the columns of events. min_prob_delta judges only findings,
-- min_answer_delta only forks, and min_readout_score only latent events. run (an id, a unique prefix
-- or 'latest') keeps what the run stored or brought again, and method those of one readout method.
-- A readout threshold over both cosines and probabilities is an error.
create or replace macro filter_events(
    min_prob_delta := null,
    min_readout_score := null,
    run := null,
    method := null,
    min_answer_delta := null
) as table
with brought as (
    select event_id from memberships where run_id = run_id_of(run)
),
latents as (
    select
        event_id,
        readout_score,
        readout_cosine
    from latent_metatokens
    where
        (run is null or run_id = run_id_of(run) or event_id in (from brought))
        and (method is null or readout_method = method)
),
scales as (
    select count(readout_score) > 0 and count(readout_cosine) > 0 as are_mixed
    from latents
),
passing as (
    select event_id
    from findings
    where _passes('token', effect_size, null, min_prob_delta, null)
    union all
    select event_id
    from answer_forks
    where min_answer_delta is null or reaches(fork_size, min_answer_delta)
    union all
    select latents.event_id
    from latents
    cross join scales
    where case
        when min_readout_score is null then true
        when scales.are_mixed then error(
            'these latent events mix cosine and probability readouts; choose one with method := '
        )
        else _passes('latent', null, coalesce(readout_score, readout_cosine), null, min_readout_score)
    end
)
select *
from events
where
    (run is null or run_id = run_id_of(run) or event_id in (from brought))
    and (granularity = 'loop' or event_id in (select event_id from passing));
