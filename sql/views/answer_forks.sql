-- One row per step or stretch that moved the chance of one final answer. answer_delta is a scale of
-- its own, and says nothing of success. is_gain is the direction that was confirmed, and fork_size
-- is |answer_delta|, or 0 for one that is set aside. answer_curves shows what the others did there.
create or replace view answer_forks as
select
    forks.event_id,
    forks.event_type,
    forks.run_id,
    runs.status as run_status,
    forks.trace_id,
    forks.token_start,
    forks.token_end,
    forks.label,
    forks.answer,
    forks.canonical_answer,
    forks.answer_before,
    forks.answer_after,
    forks.answer_delta,
    forks.delta_low,
    forks.delta_high,
    forks.n_before,
    forks.n_after,
    forks.is_gain,
    forks.fork_size,
    forks.is_set_aside,
    forks.is_contradicted,
    forks.rests_on_forcing,
    forks.forced_before,
    forks.forced_after,
    forks.part,
    forks.category,
    forks.model_id,
    forks.dataset_id,
    forks.dataset_item_id,
    forks.query,
    coalesce(forks.context, left(traces.text, forks.context_end)) as context
from _as_forked('stored.answer_fork') as forks
left join runs on runs.run_id = forks.run_id
left join stored.read_traces as traces
    on traces.reader_id = forks.run_id and traces.trace_id = forks.trace_id;
