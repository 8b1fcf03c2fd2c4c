select run_id, model_id, event_type, category, events
from category_summary
where $chosen and event_type not in ('latent_metatoken', 'answer_fork')
qualify row_number() over (partition by run_id, model_id, event_type order by events desc, category) <= 20
order by all
