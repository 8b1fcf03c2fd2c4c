-- One row per run and trace, with the finding that decided it. Each run's wrong answers that were lost
-- come first, those lost by stopping last among them, and then its largest effects. It ends at $most
-- rows, or after $tokens generated tokens. `total` counts them all.
with searched as (
    select
        run_id,
        trace_id,
        bool_or(status = 'unresolved') as is_unresolved,
        any_value(success) as success,
        any_value(band) as band,
        any_value(follows) as follows
    from searches
    where $chosen
    group by all
),
pages as (
    select * from searched
    union all
    select run_id, trace_id, false, success, null, null
    from stored.traces
    anti join searched using (run_id, trace_id)
    where $chosen
),
found as materialized (
    select
        run_id, trace_id, event_id, event_type, token_start, token_end, label, intervention_type,
        prob_before, prob_after, prob_delta, answer, answer_before, answer_after, answer_delta,
        delta_low, delta_high, coalesce(effect_size, fork_size) as size
    from (from findings union all by name from answer_forks)
    where $chosen
),
effects as (
    select run_id, trace_id, max(size) as largest from found group by all
),
untested as (
    select distinct run_id, event_id from stored.decisions where verdict = 'selected'
),
described as (
    select
        pages.*,
        traces.query,
        traces.question_index,
        traces.generation_index,
        len(traces.token_offsets) as length,
        runs.outcome,
        effects.largest,
        coalesce(found.size, effects.largest) as size,
        decided.conclusion,
        decided.is_lost,
        decided.prob_at_start,
        decided.answer_prob_at_start,
        if(found.event_id is null, null, found) as deciding,
        trace_text(traces, greatest(traces.prompt_length, found.token_start - 12), found.token_start) as written_before,
        traces.finish_reason = 'stop' and found.token_start = len(traces.token_ids) - 1 as is_at_stop,
        untested.event_id is not null as is_untested,
        if(decided.is_lost and runs.outcome is null, if(is_at_stop, 1, 0), 2) as tier
    from pages
    inner join stored.traces as traces on traces.trace_id = pages.trace_id
    inner join runs on runs.run_id = pages.run_id
    left join effects on effects.run_id = pages.run_id and effects.trace_id = pages.trace_id
    left join (from where_decided where $chosen) as decided
        on decided.run_id = pages.run_id and decided.trace_id = pages.trace_id
    left join found on found.run_id = decided.run_id and found.event_id = decided.event_id
    left join untested on untested.run_id = found.run_id and untested.event_id = found.event_id
    where len($prefixes) = 0
        or len(list_filter($prefixes, lambda prefix: starts_with(pages.trace_id, prefix))) > 0
),
ranked as (
    select
        *,
        row_number() over (
            partition by run_id order by tier, size desc nulls last, question_index, generation_index
        ) as place
    from described
)
select * exclude (length, place, size), count(*) over () as total
from ranked
window so_far as (order by place, tier, size desc nulls last, run_id)
qualify row_number() over so_far <= $most and sum(length) over so_far - length < $tokens
order by place, tier, size desc nulls last, run_id
