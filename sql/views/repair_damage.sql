-- One row per run, model, condition, scope and loop t: what loop t + 1 did to the final answer.
create or replace view repair_damage as
select * exclude (task_depth, family, split)
from repair_damage_by();
