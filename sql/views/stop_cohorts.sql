-- One row per run, model, condition and cohort of a run that really stopped early: 'trained'
-- counts, 'held_out' ones below the largest trained, and 'unseen_depth'.
create or replace view stop_cohorts as
with decided as (
    select * from stop_decisions
)
select * exclude (task_depth)
from summarise_stops('decided', by_cohort := true);
