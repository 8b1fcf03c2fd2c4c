-- One row per finding of a run and condition under which it was measured again, for the 12 strongest.
-- Conditions come in the order that they were run, but those that differ only in their last number are a series.
with measured as (
    select
        remeasured.* exclude (run_id),
        remeasured.source_run_id as run_id,
        remeasured.run_id as experiment_run_id,
        runs.run_number,
        regexp_replace(remeasured.condition, '[0-9]+(\.[0-9]+)?([^0-9/]*)\z', '\2') as stem,
        regexp_extract_all(remeasured.condition, '[0-9]+(?:\.[0-9]+)?')::double[] as numbers
    from remeasured
    inner join runs on runs.run_id = remeasured.run_id
    where remeasured.reason is null
),
placed as (
    select
        *,
        min(run_number) over (partition by run_id, stem) as stem_number,
        dense_rank() over (
            partition by run_id
            order by abs(found_delta) desc nulls last, trace_id, token_start, token_end, canonical_answer
        ) as place
    from measured
    where $chosen
    qualify row_number() over (
        partition by experiment_run_id, trace_id, token_start, token_end, canonical_answer
        order by found_delta is null, experiment_index
    ) = 1
)
select
    run_id,
    place,
    max(place) over (partition by run_id) as places,
    query,
    label,
    canonical_answer,
    dense_rank() over (partition by run_id order by stem_number) as series,
    dense_rank() over (partition by run_id order by stem_number, numbers, run_number) as step,
    condition || if(
        count(*) over (partition by run_id, place, condition) > 1, ' ' || experiment_run_id[:6], ''
    ) || if(run_status = 'complete', '', ' (partial)') as condition,
    prob_delta,
    answer_delta,
    delta_low,
    delta_high,
    found_delta,
    visit_share,
    written_share
from placed
qualify place <= 12
order by run_id, place, step
