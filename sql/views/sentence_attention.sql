-- One row per run of `pts attention`, trace and sentence. receiver_score is the receiver heads' mean
-- vertical score, and suppression its mean excess over later sentences. Beside them is what resampling
-- measured: how far the success curve moves across the sentence, and its smoothed KL if it has one.
create or replace view sentence_attention as
with received as (
    select run_id, trace_id, sentence_index, favg(score) as receiver_score
    from (
        select run_id, trace_id, generate_subscripts(scores, 1) - 1 as sentence_index, unnest(scores) as score
        from stored.head_scores
        semi join (from receiver_heads where is_receiver) using (run_id, layer, head)
    )
    group by all
),
suppressed as (
    select run_id, trace_id, sentence_index, favg(excess) as suppression
    from attention_suppression
    group by all
),
moves as (
    select
        sentence.run_id,
        sentence.trace_id,
        sentence.sentence_index,
        sentence.token_end - sentence.token_start as tokens,
        abs(
            curve.probs[sentence.token_end - traces.prompt_length + 1]
            - curve.probs[sentence.token_start - traces.prompt_length + 1]
        ) as curve_move,
        trace_text(traces, sentence.token_start, sentence.token_end) as label,
        runs.status as run_status,
        runs.source_run_id
    from stored.suppressions as sentence
    inner join stored.read_traces as traces
        on traces.reader_id = sentence.run_id and traces.trace_id = sentence.trace_id
    inner join runs on runs.run_id = sentence.run_id
    left join stored.curves as curve on (curve.run_id, curve.trace_id) = (runs.source_run_id, sentence.trace_id)
)
select
    moves.run_id,
    moves.run_status,
    moves.trace_id,
    moves.sentence_index,
    moves.label,
    moves.tokens,
    received.receiver_score,
    suppressed.suppression,
    moves.curve_move,
    importance.smoothed_resampling_kl
from moves
left join received using (run_id, trace_id, sentence_index)
left join suppressed using (run_id, trace_id, sentence_index)
left join sentence_importance as importance
    on importance.run_id = moves.source_run_id
    and (importance.trace_id, importance.sentence_index) = (moves.trace_id, moves.sentence_index);
