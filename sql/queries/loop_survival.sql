-- One row per condition of run $1, at a few numbers of extra loops.
select
    condition,
    extra_loops,
    solved,
    never_solved,
    observed,
    censored,
    continuously_correct as still_right,
    survival
from survival
where run_id = $1
qualify extra_loops in (0, 3, 6, 12, 24) or bit_count(extra_loops) = 1 or extra_loops = max(extra_loops) over ()
order by all
