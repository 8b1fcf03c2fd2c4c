-- One row per run, model, condition that really stopped early.
create or replace view stop_summary as
with decided as (
    select * from stop_decisions
)
select * exclude (task_depth, cohort, graphs, joint_low, joint_high)
from summarise_stops('decided');
