-- One row per full sweep of multiple-choice questions that has a base run, and loop: its accuracy beside
-- the base model's on the same questions. low and high bound the change, with copies of a question
-- as one trial. top_answer_share is that of the commonest answer: near 1, accuracy is chance.
create or replace view looping_cost as
with paired as (
    select
        looped.*,
        runs.status as run_status,
        base.run_id as base_run_id,
        base.model_id as base_model_id,
        base.prediction as base_prediction,
        base.final_correct as base_correct,
        base.final_loss as base_loss
    from stored.readout as looped
    inner join runs on runs.run_id = looped.run_id
    inner join stored.readout as base
        on base.run_id = (runs.settings ->> 'base_run_id') and base.example_id = looped.example_id
    where looped.stopped is null
),
by_question as (
    select
        run_id,
        loop_index,
        cluster_id,
        count(*) as asked,
        count(*) filter (final_correct and not base_correct) as won,
        count(*) filter (base_correct and not final_correct) as missed
    from paired
    group by all
),
changes as (
    select
        run_id,
        loop_index,
        sum(won)::bigint as gained,
        sum(missed)::bigint as lost,
        sum(won - missed) / sum(asked) as change,
        _change_bound(won, missed, asked, -1) as low,
        _change_bound(won, missed, asked, 1) as high
    from by_question
    group by run_id, loop_index
),
means as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        base_run_id,
        base_model_id,
        loop_index,
        count(*) as questions,
        avg(final_correct::integer) as accuracy,
        avg(base_correct::integer) as base_accuracy,
        avg(final_loss) as nll,
        avg(base_loss) as base_nll,
        list_max(map_values(histogram(prediction))) / count(*) as top_answer_share,
        list_max(map_values(histogram(base_prediction))) / count(*) as base_top_answer_share
    from paired
    group by all
)
select *
from means
inner join changes using (run_id, loop_index);
