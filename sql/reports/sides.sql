-- One row per event and side: its commonest answers, and its first $most rollouts as drawn.
with drawn as (
    select * from effect_rollouts where $chosen
),
answers as (
    select event_id, side, {answer: answer, success: success, rollouts: count(*)} as tally
    from drawn
    group by event_id, side, answer, success
),
tallies as (
    select event_id, side, list(tally order by tally.rollouts desc, tally)[:4] as answers
    from answers
    group by all
),
sides as (
    select
        event_id,
        side,
        trace_id,
        prefix_length,
        count(*) as rollouts,
        count(*) filter (success) as successes,
        min_by({
            text: if(length(text) > 600, left(text, 400) || ' […] ' || right(text, 200), text),
            success: success,
            finish_reason: finish_reason
        }, sample_index, $most) as examples
    from drawn
    group by all
)
select sides.* exclude (trace_id), tallies.answers
from sides
inner join tallies using (event_id, side)
order by event_id, side desc
