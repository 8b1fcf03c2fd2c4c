select run_id, verdict, count(*) as pivots
from audits
where $chosen
group by all
order by all
