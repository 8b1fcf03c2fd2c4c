-- One row per event and side: its commonest answers, and the first $most right rollouts and wrong ones.
-- At a fork, those that give its answer count as right.
with drawn as (
    select * replace (is_hit as success) from effect_rollouts where $chosen
),
answers as (
    select event_id, side, {answer: min(answer), success: success, rollouts: count(*)} as tally
    from drawn
    group by event_id, side, coalesce(canonical_answer, answer), success
),
tallies as (
    select event_id, side, list(tally order by tally.rollouts desc, tally)[:4] as answers
    from answers
    group by all
),
outcomes as (
    select
        event_id,
        side,
        prefix_length,
        success,
        count(*) as rollouts,
        min_by({
            text: if(length(text) > 600, left(text, 400) || ' […] ' || right(text, 200), text),
            success: success,
            finish_reason: finish_reason,
            forced_text: forced_text
        }, sample_index, $most) as examples
    from drawn
    group by all
)
select
    event_id,
    side,
    prefix_length,
    answers,
    sum(rollouts)::integer as rollouts,
    sum(if(success, rollouts, 0))::integer as successes,
    flatten(list(examples order by success desc)) as examples
from outcomes
inner join tallies using (event_id, side)
group by all
order by event_id, side desc
