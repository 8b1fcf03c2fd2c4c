-- One row per run, trace and sentence of a run with --forced-curve: what the model answers if it is
-- stopped after that sentence. prob is the share that are right, with Wilson's 95% interval, and
-- answer the commonest. It says where the model stands, and not where it would end.
create or replace view forced_answers as
with tallies as (
    select
        run_id,
        question_index,
        prefix_id,
        canonical_answer,
        min(answer) as answer,
        count(*) as rollouts,
        sum(success::integer) as successes
    from stored.rollouts
    where purpose = 'forced'
    group by run_id, question_index, prefix_id, canonical_answer
),
batches as (
    select
        run_id,
        question_index,
        prefix_id,
        sum(rollouts)::integer as n,
        sum(successes)::integer as k,
        first(answer order by rollouts desc, canonical_answer) as answer,
        max(rollouts) / sum(rollouts) as answer_share,
        1.959964 as z,
        z * sqrt(k * (n - k) / n + z * z / 4) as margin
    from tallies
    group by run_id, question_index, prefix_id
)
select
    point.run_id,
    runs.status as run_status,
    point.trace_id,
    point.sentence_index,
    texts.label,
    point.token_start,
    point.token_end,
    n as rollouts,
    k / n as prob,
    if(k is null, null, greatest(0, (k + z * z / 2 - margin) / (n + z * z))) as prob_low,
    if(k is null, null, least(1, (k + z * z / 2 + margin) / (n + z * z))) as prob_high,
    batches.answer,
    batches.answer_share
from stored.forced_points as point
left join _span_texts('stored.forced_points') as texts using (run_id, trace_id, token_start, token_end)
inner join stored.read_traces as traces
    on traces.reader_id = point.run_id and traces.trace_id = point.trace_id
inner join batches
    on batches.run_id = point.run_id
    and batches.question_index = traces.question_index
    and batches.prefix_id = point.prefix_id
left join runs on runs.run_id = point.run_id;
