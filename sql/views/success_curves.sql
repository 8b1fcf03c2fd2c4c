-- One row per run, trace and prefix, from the bare prompt to the whole trace. prob is the fitted
-- chance of success once the token at position is written, with a 95% credible band. rollouts and
-- successes count what started at that prefix or passed through it, with no fitting.
create or replace view success_curves as
with points as (
    select
        curve.run_id,
        curve.trace_id,
        traces.prompt_length,
        unnest(range(len(curve.probs))) as generated,
        unnest([null] || traces.token_probs) as token_prob,
        unnest([null] || _token_texts(traces.text, traces.token_offsets)) as label,
        unnest(curve.probs) as prob,
        unnest(curve.lows) as prob_low,
        unnest(curve.highs) as prob_high,
        unnest(curve.samples) as rollouts,
        unnest(curve.successes) as successes
    from stored.curves as curve
    inner join stored.read_traces as traces
        on traces.reader_id = curve.run_id and traces.trace_id = curve.trace_id
)
select
    points.run_id,
    runs.status as run_status,
    points.trace_id,
    (points.prompt_length + points.generated - 1)::integer as position,
    points.generated::integer as generated_tokens,
    points.label,
    points.token_prob,
    points.prob,
    points.prob_low,
    points.prob_high,
    points.rollouts,
    points.successes
from points
left join runs on runs.run_id = points.run_id;
