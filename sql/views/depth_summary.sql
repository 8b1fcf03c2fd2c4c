-- One row per run, model, condition and task depth. steps_beyond_training is positive where the
-- depth is past any that the model trained on.
create or replace view depth_summary as
select * exclude (family, split)
from outcomes_by(by_depth := true);
