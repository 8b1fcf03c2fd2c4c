-- One row per input record that a run could not use, with the record as it was in raw.
create or replace view rejects as
select
    run_id,
    record_index,
    file,
    line,
    reason,
    raw
from stored.rejects;
