-- One row per event of any kind. It has no scale: each kind's own view has that.
create or replace view events as
select
    kinds.event_id,
    kinds.event_type,
    kinds.run_id,
    runs.status as run_status,
    kinds.trace_id,
    kinds.granularity,
    kinds.visibility,
    kinds.model_id,
    kinds.dataset_id,
    kinds.dataset_item_id,
    kinds.task_type,
    kinds.query,
    kinds.label,
    kinds.category,
    kinds.search_method,
    kinds.metadata,
    kinds.timestamp
from stored.events as kinds
left join runs on runs.run_id = kinds.run_id;
