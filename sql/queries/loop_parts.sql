-- One row: for each table of a looped run's report, whether run $1 has anything to put in it.
select
    count(valid_answer) > 0 as loop_answers,
    count(stopped) > 0 as loop_stops,
    loop_stops as loop_cohorts,
    bool_or(family = 'multiple_choice') as loop_cost,
    count(r_prediction) > 0 as loop_direct,
    count(settled_from_loop) > 0 as loop_totals,
    loop_totals as loop_repair,
    loop_totals as loop_survival,
    exists (from stored.loop_lens where run_id = $1) as loop_lens
from readouts
where run_id = $1
