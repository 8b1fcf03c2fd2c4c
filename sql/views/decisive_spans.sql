-- One row per stretch of a trace that moved the chance of success, where no single step in it is
-- shown to have. It is token_ids[token_start:token_end], and its position is its start.
create or replace view decisive_spans as
select
    spans.event_id,
    spans.event_type,
    spans.run_id,
    runs.status as run_status,
    spans.trace_id,
    spans.model_id,
    spans.dataset_id,
    spans.dataset_item_id,
    spans.task_type,
    spans.query,
    coalesce(spans.context, left(traces.text, spans.context_end)) as context,
    spans.context_end,
    spans.label,
    spans.category,
    spans.position,
    spans.position_frame,
    spans.token_start,
    spans.token_end,
    spans.prob_before,
    spans.prob_after,
    spans.prob_delta,
    spans.is_positive,
    spans.n_before,
    spans.n_after,
    spans.delta_low,
    spans.delta_high,
    spans.search_method,
    spans.tags,
    spans.metadata,
    spans.timestamp,
    spans.is_contradicted,
    spans.effect_size,
    spans.part,
    spans.forced_before,
    spans.forced_after,
    spans.rests_on_forcing,
    spans.is_set_aside
from _as_confirmed('stored.decisive_span') as spans
left join runs on runs.run_id = spans.run_id
left join stored.read_traces as traces
    on traces.reader_id = spans.run_id and traces.trace_id = spans.trace_id;
