-- One row per run and directed edge between two events. strength is a heuristic, not an effect.
create or replace view links as
select
    run_id,
    source_event_id,
    target_event_id,
    link_type,
    strength,
    evidence
from stored.links;
