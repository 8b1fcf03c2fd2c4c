-- One row per distinct finding or fork of run $1, the $2 strongest of each scale, ranked within it.
with measured as (
    select distinct on (event_type, query, context, label, answer)
        event_type,
        query,
        context,
        trace_id,
        label,
        prob_before,
        prob_after,
        prob_delta,
        answer,
        answer_before,
        answer_after,
        answer_delta,
        delta_low,
        delta_high,
        n_before,
        n_after,
        part,
        forced_before,
        forced_after
    from (from findings union all by name from answer_forks)
    where run_id = $1 and not is_set_aside
    order by event_type, query, context, label, answer, trace_id
),
surfaced as (
    select distinct on (lower(trim(label))) event_id
    from stored.latent_metatoken
    where run_id = $1 and _stands_out(readout_surprise) and not is_shared
    order by lower(trim(label)), readout_surprise desc, event_id
),
ranked as (
    select
        *,
        row_number() over (
            partition by event_type order by abs(coalesce(prob_delta, answer_delta)) desc, trace_id, context
        ) as place
    from measured
    union all by name
    select
        event_type,
        query,
        context,
        trace_id,
        label,
        layer,
        readout_score,
        readout_cosine,
        readout_surprise,
        row_number() over (order by readout_surprise desc, event_id) as place
    from latent_metatokens
    where event_id in (select event_id from surfaced)
)
select
    ranked.* exclude (context),
    substr(ranked.context, traces.token_offsets[1] + 1) as written_before
from ranked
inner join traces on traces.trace_id = ranked.trace_id
where ranked.place <= $2
order by ranked.place
