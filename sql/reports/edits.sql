-- One row per experiment of a run of `pts what-if`.
select
    run_id,
    name,
    condition,
    query,
    edit,
    before_text,
    after_text,
    prob_delta,
    canonical_answer,
    answer_delta,
    delta_low,
    delta_high,
    coalesce(verdict, reason) as verdict
from experiments
where $chosen
order by run_id, experiment_index
