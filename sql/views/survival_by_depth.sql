-- One row per row of survival and task depth.
create or replace view survival_by_depth as
select * exclude (family, split)
from survival_by(by_depth := true);
