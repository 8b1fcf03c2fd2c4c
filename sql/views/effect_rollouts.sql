-- One row per finding or fork, side ('before' or 'after') and rollout: the very rollouts behind its
-- size. The share with is_hit is the chance on that side: of success, or of the fork's answer.
create or replace view effect_rollouts as
with sides as (
    select distinct
        decision.run_id,
        decision.event_id,
        decision.trace_id,
        decision.canonical_answer,
        traces.question_index,
        if((runs.settings ->> 'search') = 'adaptive', 'estimate', 'search') as purpose,
        (runs.settings ->> 'num_samples')::integer as samples,
        case runs.settings ->> 'intervention' when 'replace_sentence' then sentence.cosines end as cosines,
        runs.status as run_status,
        unnest(['before', 'after']) as side,
        unnest([decision.before_prefix_id, decision.after_prefix_id]) as prefix_id
    from stored.decisions as decision
    inner join stored.read_traces as traces
        on traces.reader_id = decision.run_id and traces.trace_id = decision.trace_id
    inner join runs on runs.run_id = decision.run_id
    left join stored.sentences as sentence
        on decision.granularity = 'sentence'
        and decision.is_span is not true
        and sentence.run_id = decision.run_id
        and sentence.trace_id = decision.trace_id
        and sentence.token_start = decision.token_start
    where decision.event_id is not null
)
select
    sides.run_id,
    sides.run_status,
    sides.event_id,
    sides.trace_id,
    sides.side,
    rollout.sample_index,
    len(rollout.prefix_token_ids) as prefix_length,
    rollout.text,
    rollout.answer,
    rollout.success,
    rollout.finish_reason,
    rollout.forced_text is not null as is_forced,
    rollout.forced_text,
    rollout.canonical_answer,
    if(
        sides.canonical_answer is null,
        rollout.success,
        rollout.canonical_answer is not distinct from sides.canonical_answer
    ) as is_hit
from sides
inner join stored.rollouts as rollout
    on rollout.run_id = sides.run_id
    and rollout.question_index = sides.question_index
    and rollout.prefix_id = sides.prefix_id
    and rollout.purpose = sides.purpose
    and rollout.sample_index < sides.samples
-- A replaced sentence is set against only those rollouts that say something else.
where sides.side = 'after' or coalesce(_means_other(sides.cosines[rollout.sample_index + 1]), true);
