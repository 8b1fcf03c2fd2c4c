-- One row per experiment, side ('before' or 'after') and final answer, with the share of that side's
-- rollouts that gave it. answer is its commonest spelling, and null for those that gave none.
create or replace view experiment_answers as
with sides as (
    select
        run_id,
        run_status,
        experiment_index,
        question_index,
        samples,
        unnest(['before', 'after']) as side,
        unnest([before_prefix_id, after_prefix_id]) as prefix_id
    from experiments
),
spellings as (
    select
        sides.run_id,
        sides.run_status,
        sides.experiment_index,
        sides.side,
        sides.samples,
        rollout.canonical_answer,
        rollout.answer,
        rollout.success,
        count(*) as rollouts
    from sides
    inner join stored.rollouts as rollout
        on rollout.run_id = sides.run_id
        and rollout.question_index = sides.question_index
        and rollout.prefix_id = sides.prefix_id
        and rollout.purpose = 'experiment'
        and rollout.sample_index < sides.samples
    group by all
)
select
    run_id,
    run_status,
    experiment_index,
    side,
    first(answer order by rollouts desc, answer) as answer,
    canonical_answer,
    sum(rollouts)::integer as rollouts,
    sum(rollouts * success::integer)::integer as successes,
    sum(rollouts) / samples as share
from spellings
group by run_id, run_status, experiment_index, side, canonical_answer, samples;
