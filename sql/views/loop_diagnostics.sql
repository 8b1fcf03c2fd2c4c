-- One row per run, model, condition, task depth and loop. A no-op repeats the last answer; an
-- oscillation returns to the one before it. Collapse is a high top_answer_share. Sharpening is a
-- margin that grows while the answer stays wrong.
create or replace view loop_diagnostics as
with history as (
    select
        *,
        if(lag(loop_index) over example = loop_index - 1, lag(prediction) over example, null)
            as last_answer,
        if(lag(loop_index, 2) over example = loop_index - 2, lag(prediction, 2) over example, null)
            as answer_before_last,
        predicted_margin - lag(predicted_margin) over example as margin_gain,
        -- A continuing task has no right answer after its last step.
        not coalesce(intermediate_correct, if(loop_index >= settled_from_loop, final_correct, null))
            as is_wrong
    from readouts
    where valid_answer is null
    window example as (
        partition by run_id, model_id, condition, split, family, example_id
        order by loop_index
    )
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    loop_index,
    count(*) as examples,
    count(last_answer) as pairs,
    avg((prediction = last_answer)::integer) as no_op_rate,
    count(answer_before_last) as triples,
    avg((prediction = answer_before_last and prediction <> last_answer)::integer)
        filter (answer_before_last is not null) as oscillation_rate,
    count(distinct prediction) as distinct_answers,
    list_max(map_values(histogram(prediction))) / count(*) as top_answer_share,
    avg(answer_entropy) as mean_entropy,
    avg(predicted_margin) as mean_predicted_margin,
    count(*) filter (is_wrong and prediction = last_answer) as repeated_errors,
    avg(margin_gain) filter (is_wrong and prediction = last_answer) as mean_sharpening,
    avg(state_norm) as mean_state_norm,
    avg(update_norm) as mean_update_norm,
    avg(state_cosine) as mean_state_cosine
from history
group by all;
