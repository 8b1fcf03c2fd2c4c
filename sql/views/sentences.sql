-- One row per run, trace and sentence, measured or not. event_id is set for a thought anchor.
create or replace view sentences as
select
    sentence.run_id,
    runs.status as run_status,
    sentence.trace_id,
    traces.question_index,
    sentence.sentence_index,
    texts.label,
    sentence.token_start,
    sentence.token_end,
    sentence.samples is not null as is_measured,
    anchors.event_id
from stored.sentences as sentence
left join _span_texts('stored.sentences') as texts using (run_id, trace_id, token_start, token_end)
left join stored.read_traces as traces
    on traces.reader_id = sentence.run_id and traces.trace_id = sentence.trace_id
left join stored.thought_anchor as anchors
    on anchors.run_id = sentence.run_id
    and anchors.trace_id = sentence.trace_id
    and anchors.position = sentence.sentence_index
left join runs on runs.run_id = sentence.run_id;
