-- One row per run, model, condition and number of extra loops: how many solved examples have
-- stayed right.
create or replace view survival as
select * exclude (task_depth, family, split)
from survival_by();
