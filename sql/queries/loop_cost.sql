-- One row per loop of run $1, if it has a base run.
select
    loop_index,
    questions,
    accuracy,
    base_accuracy,
    change,
    low,
    high,
    top_answer_share,
    base_top_answer_share
from looping_cost
where run_id = $1
order by all
