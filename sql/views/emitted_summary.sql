-- One row per run, model, emitted kind and intervention. distinct_events counts a finding once
-- where several traces share it. One that is set aside counts on its confirmed side, with a size of 0.
create or replace view emitted_summary as
select
    run_id,
    run_status,
    model_id,
    event_type,
    intervention_type,
    count(*) as events,
    count(distinct md5_number(concat_ws(chr(31), query, context, label))) as distinct_events,
    count(*) filter (if(is_contradicted, is_positive, prob_delta > 0)) as positive_events,
    count(*) filter (if(is_contradicted, not is_positive, prob_delta < 0)) as negative_events,
    avg(effect_size) as mean_abs_prob_delta,
    max(effect_size) as max_abs_prob_delta,
    count(*) filter (is_contradicted) as contradicted_events,
    count(*) filter (rests_on_forcing) as events_resting_on_forcing
from findings
group by run_id, run_status, model_id, event_type, intervention_type;
