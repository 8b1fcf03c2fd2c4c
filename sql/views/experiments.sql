-- One row per run of `pts what-if` and experiment. With an edit, before is the trace as it was and
-- after is the edited one. With none, they are the trace up to the start and the end of its place.
-- It follows success or, where canonical_answer is set, that answer; the other scale is null. The
-- 95% interval decides the verdict: raises, lowers, small (within 0.2 of nothing) or unclear. It is
-- forced if answers that were cut off could explain it; forced_before and forced_after are their
-- shares. One that was not measured has a reason.
create or replace view experiments as
with rates as (
    select
        *,
        hits_before / samples as rate_before,
        hits_after / samples as rate_after,
        (hits_after - hits_before) / samples as delta
    from stored.experiments
)
select
    rates.run_id,
    runs.status as run_status,
    rates.experiment_index,
    rates.name,
    runs.model_id,
    runs.settings ->> 'condition' as condition,
    rates.source_run_id,
    rates.trace_id,
    rates.event_id,
    traces.query,
    rates.token_start,
    rates.token_end,
    trace_text(traces, rates.token_start, rates.token_end) as label,
    rates.edit,
    rates.lead_text,
    rates.before_text,
    rates.after_text,
    rates.samples,
    if(rates.canonical_answer is null, rates.rate_before, null) as prob_before,
    if(rates.canonical_answer is null, rates.rate_after, null) as prob_after,
    if(rates.canonical_answer is null, rates.delta, null) as prob_delta,
    rates.canonical_answer,
    if(rates.canonical_answer is null, null, rates.rate_before) as answer_before,
    if(rates.canonical_answer is null, null, rates.rate_after) as answer_after,
    if(rates.canonical_answer is null, null, rates.delta) as answer_delta,
    rates.delta_low,
    rates.delta_high,
    case
        when rates.reason is not null then null
        when rates.rests_on_forcing and (rates.delta_low > 0 or rates.delta_high < 0) then 'forced'
        when rates.delta_low > 0 then 'raises'
        when rates.delta_high < 0 then 'lowers'
        when rates.delta_low > -0.2 and rates.delta_high < 0.2 then 'small'
        else 'unclear'
    end as verdict,
    rates.forced_before / rates.samples as forced_before,
    rates.forced_after / rates.samples as forced_after,
    rates.reason,
    rates.question_index,
    rates.before_prefix_id,
    rates.after_prefix_id
from rates
left join stored.traces as traces on traces.trace_id = rates.trace_id
left join runs on runs.run_id = rates.run_id;
