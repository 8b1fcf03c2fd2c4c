-- One row per further arrival of a stored event. fields holds what that record had and the
-- stored event lacks or spells differently.
create or replace view memberships as
select
    run_id,
    record_index,
    event_id,
    fields
from stored.memberships;
