-- One row per run and searched trace: where its answer was decided. That is its largest finding or
-- fork toward the way it ended, and for a wrong answer it is where that was lost (is_lost). Of two
-- that overlap, it is the narrower, if that holds four fifths of the move. The place is null if
-- nothing moved that way. A 'still' trace was settled from the prompt on, at prob_at_start
-- for success, and answer_prob_at_start for its own answer.
create or replace view where_decided as
with searched as not materialized (
    select
        run_id,
        trace_id,
        any_value(conclusion) as conclusion,
        any_value(success) as success,
        any_value(canonical_answer) as canonical_answer
    from stored.searches
    group by run_id, trace_id
),
moves as (
    select
        *,
        first_value({token_start: token_start, token_end: token_end, size: size}) over (
            partition by run_id, trace_id order by size desc, token_start, event_id
        ) as largest
    from (
        select *, effect_size as size from findings
        union all by name
        select *, fork_size as size from answer_forks
    ) as found
    inner join (select run_id, trace_id, success, canonical_answer as own_answer from searched) using (run_id, trace_id)
    where
        not is_set_aside
        and coalesce(is_positive = success, is_gain = (canonical_answer = own_answer), true)
),
chosen as (
    select * exclude (success)
    from moves
    where token_start < largest.token_end and largest.token_start < token_end and reaches(size, 0.8 * largest.size)
    qualify row_number() over (partition by run_id, trace_id order by token_end - token_start, size desc, event_id) = 1
)
select
    run_id,
    runs.status as run_status,
    trace_id,
    traces.question_index,
    traces.query,
    searched.success,
    searched.conclusion,
    curves.probs[1] as prob_at_start,
    own.probs[1] as answer_prob_at_start,
    -- A fork may only lead from one wrong answer to another.
    coalesce(not searched.success and coalesce(
        not chosen.is_positive,
        curves.probs[chosen.token_start - traces.prompt_length + 1]
        - curves.probs[chosen.token_end - traces.prompt_length + 1] >= chosen.size / 2
    ), false) as is_lost,
    chosen.event_id,
    chosen.event_type,
    chosen.token_start,
    chosen.token_end,
    chosen.label,
    chosen.prob_delta,
    chosen.answer,
    chosen.answer_delta,
    chosen.delta_low,
    chosen.delta_high
from searched
left join chosen using (run_id, trace_id)
left join stored.curves as curves using (run_id, trace_id)
left join (
    select run_id, trace_id, probs
    from stored.answer_curves
    inner join searched using (run_id, trace_id, canonical_answer)
) as own using (run_id, trace_id)
left join (select * rename (reader_id as run_id) from stored.read_traces) as traces using (run_id, trace_id)
left join runs using (run_id);
