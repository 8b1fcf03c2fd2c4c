-- One row per row of repair_damage and task depth.
create or replace view repair_damage_by_depth as
select * exclude (family, split)
from repair_damage_by(by_depth := true);
