-- One row per run, trace, scale, candidate and direction. The pairs are those of its test, which
-- stopped by their outcomes: take sizes from the event, whose batches the prefix ids name.
-- is_span marks one of several steps. For a fork, a success is to give canonical_answer.
create or replace view decisions as
select
    decision.run_id,
    runs.status as run_status,
    decision.trace_id,
    traces.question_index,
    decision.granularity,
    decision.token_start,
    decision.token_end,
    trace_text(traces, decision.token_start, decision.token_end) as label,
    decision.sign,
    decision.verdict,
    decision.pairs,
    decision.successes_with,
    decision.successes_without,
    decision.e_value,
    decision.event_id,
    decision.before_prefix_id,
    decision.after_prefix_id,
    coalesce(decision.is_span, false) as is_span,
    decision.canonical_answer
from stored.decisions as decision
left join stored.read_traces as traces
    on traces.reader_id = decision.run_id and traces.trace_id = decision.trace_id
left join runs on runs.run_id = decision.run_id;
