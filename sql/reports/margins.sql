select * exclude (run_status, basis, mean_margin)
from margin_classes(1.0)
where $chosen and basis = 'final'
order by task_depth, loop_index
