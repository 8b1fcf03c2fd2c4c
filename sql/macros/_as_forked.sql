-- Stored forks, each with whether it is set aside, as _as_confirmed judges other findings.
create or replace macro _as_forked(stored_forks) as table
select
    *,
    if(is_gain, answer_delta <= 0, answer_delta >= 0) as is_contradicted,
    is_contradicted or coalesce(rests_on_forcing, false) as is_set_aside,
    if(is_set_aside, 0, abs(answer_delta)) as fork_size
from query_table(stored_forks);
