-- One row per run, model, condition: its loss and accuracies.
create or replace view sweep_summary as
select * exclude (task_depth, family, split, steps_beyond_training)
from outcomes_by();
