-- One row per run and kind of event. 'stored_earlier' counts those that another run brought first.
select run_id, event_type, count(*) as events
from events
where $chosen
group by all
union all
select run_id, 'stored_earlier', count(distinct event_id)
from memberships
anti join events using (run_id, event_id)
where $chosen
group by all
order by all
