select run_id, granularity, conclusion, status, count(*) as traces, sum(events) as events, sum(rollouts) as rollouts
from searches
where $chosen
group by all
order by all
