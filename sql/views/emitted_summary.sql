-- One row per run, model, emitted kind and intervention. distinct_events counts a finding once
-- where several traces share it.
create or replace view emitted_summary as
with emitted as (
    select * from pivotal_tokens
    union all by name
    select * from thought_anchors
)
select
    run_id,
    run_status,
    model_id,
    event_type,
    intervention_type,
    count(*) as events,
    count(distinct md5_number(concat_ws(chr(31), query, context, label))) as distinct_events,
    count(*) filter (prob_delta > 0) as positive_events,
    count(*) filter (prob_delta < 0) as negative_events,
    avg(abs(prob_delta)) as mean_abs_prob_delta,
    max(abs(prob_delta)) as max_abs_prob_delta
from emitted
group by run_id, run_status, model_id, event_type, intervention_type;
