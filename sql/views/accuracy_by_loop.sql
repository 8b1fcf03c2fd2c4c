-- One row per run, model, condition and loop: accuracy and loss over all depths.
create or replace view accuracy_by_loop as
select * exclude (task_depth, family, split)
from accuracy_by();
