-- A sentence that several traces share has the same rollouts in each, and counts once.
with measured as (
    select distinct on (run_id, question_index, before_prefix_id, after_prefix_id) importance.*
    from sentence_importance as importance
    inner join stored.sentences using (run_id, trace_id, sentence_index)
    inner join (select trace_id, question_index from stored.traces) using (trace_id)
    where $chosen and smoothed_resampling_kl is not null
    order by run_id, question_index, before_prefix_id, after_prefix_id, trace_id
)
select
    run_id,
    label,
    smoothed_resampling_kl,
    smoothed_counterfactual_kl,
    resampling_importance_accuracy,
    answered_before,
    answered_after,
    trace_id,
    sentence_index
from measured
qualify row_number() over (
    partition by run_id order by smoothed_resampling_kl desc, trace_id, sentence_index
) <= 20
order by smoothed_resampling_kl desc, trace_id, sentence_index
