-- One row per row of where_decided, for comparing traces. result is 'lost', 'won' (a right answer) or
-- 'turned' (any other), and null with no place. share is how far through the generated tokens the
-- place's middle lies, and fifth is that from 1 to 5. sentence_category is that of the sentence there,
-- or 'stop'. source_fields has the columns that came with a given trace, or else with its question.
create or replace view decided_places as
with kinds as (
    select run_id, event_id, any_value(sentence_category) as sentence_category
    from stored.decisions
    where event_id is not null
    group by run_id, event_id
),
parts as (
    select run_id, event_id, part from stored.events where part is not null
),
-- A regraded run's traces, and their questions, are those of its source.
brought as (
    select
        traces.trace_id,
        traces.prompt_length,
        len(traces.token_ids) - traces.prompt_length as length,
        if(traces.source = 'given', traces.source_fields, questions.source_fields) as source_fields
    from stored.traces as traces
    left join stored.questions as questions using (run_id, question_index)
)
select
    decided.run_id,
    decided.run_status,
    decided.trace_id,
    decided.question_index,
    decided.success,
    decided.conclusion,
    case
        when decided.event_id is null then null
        when decided.is_lost then 'lost'
        when decided.success then 'won'
        else 'turned'
    end as result,
    decided.event_id,
    decided.event_type,
    decided.label,
    (decided.token_start + decided.token_end - 2 * brought.prompt_length) / (2 * brought.length) as share,
    1 + floor(5 * share + 1e-9)::integer as fifth,
    parts.part,
    kinds.sentence_category,
    brought.source_fields
from where_decided as decided
left join kinds on kinds.run_id = decided.run_id and kinds.event_id = decided.event_id
left join parts on parts.run_id = decided.run_id and parts.event_id = decided.event_id
left join brought on brought.trace_id = decided.trace_id;
