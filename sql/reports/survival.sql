select * exclude (run_status)
from survival
where $chosen
order by extra_loops
