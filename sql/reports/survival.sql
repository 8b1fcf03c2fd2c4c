-- A null depth is all depths together.
select * exclude (run_status)
from (from survival union all by name from survival_by_depth where task_depth is not null)
where $chosen
order by extra_loops
