-- One row per run, trace, prefix and answer: the fitted chance of ending on that answer once the
-- token at position is written, with a 95% credible band. A null answer pools the rare ones and
-- the rollouts that gave none, so that a prefix's chances sum to 1. is_own marks the trace's answer.
create or replace view answer_curves as
with own as (
    select distinct run_id, trace_id, canonical_answer, true as is_own from stored.searches
),
points as (
    select
        curve.run_id,
        curve.trace_id,
        curve.answer,
        curve.canonical_answer,
        coalesce(own.is_own, false) as is_own,
        traces.prompt_length,
        unnest(range(len(curve.probs))) as generated,
        unnest(curve.probs) as prob,
        unnest(curve.lows) as prob_low,
        unnest(curve.highs) as prob_high
    from stored.answer_curves as curve
    inner join stored.read_traces as traces
        on traces.reader_id = curve.run_id and traces.trace_id = curve.trace_id
    left join own
        on own.run_id = curve.run_id
        and own.trace_id = curve.trace_id
        and own.canonical_answer = curve.canonical_answer
)
select
    points.run_id,
    runs.status as run_status,
    points.trace_id,
    (points.prompt_length + points.generated - 1)::integer as position,
    points.generated::integer as generated_tokens,
    points.answer,
    points.canonical_answer,
    points.is_own,
    points.prob,
    points.prob_low,
    points.prob_high
from points
left join runs on runs.run_id = points.run_id;
