-- One row per event that stands on no trace of these runs: the $most strongest of each scale, with
-- runs taking turns. A latent event that was read before one of them is shown with it instead.
with brought as (
    select event_id from memberships where $chosen
    union
    select event_id from audits where $chosen
),
pages as (
    select run_id, trace_id from traces where $chosen
    union
    select run_id, trace_id from searches where $chosen
),
emitted as (
    select * from (from findings union all by name from answer_forks)
    where $chosen or event_id in (from brought)
),
latents as (
    select * from latent_metatokens
    where $chosen or event_id in (from brought)
),
loose as (
    select event_id, run_id, event_type, null as readout_method, coalesce(effect_size, fork_size) as size
    from emitted
    anti join pages using (run_id, trace_id)
    union all
    select event_id, run_id, event_type, readout_method, coalesce(readout_score, readout_cosine)
    from latents
    anti join pages using (trace_id)
    anti join emitted on emitted.event_id = latents.source_event_id and latents.position_frame = 'offset'
),
ranked as (
    select
        *,
        row_number() over (
            partition by run_id, event_type, readout_method order by size desc, event_id
        ) as place
    from loose
),
kept as (
    select event_id, place, count(*) over () as total
    from ranked
    qualify row_number() over (partition by event_type order by place, event_id) <= $most
)
select
    event_id,
    event_type,
    run_id,
    run_status,
    model_id,
    query,
    if(length(context) > 600, '…' || right(context, 600), context) as context,
    label,
    category,
    intervention_type,
    token_prob,
    prob_before,
    prob_after,
    prob_delta,
    is_positive,
    is_contradicted,
    rests_on_forcing,
    is_set_aside,
    part,
    forced_before,
    forced_after,
    effect_size,
    answer,
    answer_before,
    answer_after,
    answer_delta,
    is_gain,
    fork_size,
    _shade(is_set_aside, coalesce(is_positive, is_gain), coalesce(prob_delta, answer_delta)) as shade,
    delta_low,
    delta_high,
    n_before,
    n_after,
    layer,
    readout_method,
    readout_score,
    readout_cosine,
    total,
    nullif(event_id in (select event_id from audits where verdict = 'ruled_out'), false) as is_ruled_out
from (from emitted union all by name from latents)
inner join kept using (event_id)
order by place, event_type desc, event_id
