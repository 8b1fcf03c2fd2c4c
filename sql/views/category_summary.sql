-- One row per run, model, kind, readout method and category. It has counts only, which are the
-- one thing that scales share.
create or replace view category_summary as
with labelled as (
    select * from findings
    union all by name
    select * from answer_forks
    union all by name
    select * from latent_metatokens
)
select
    run_id,
    run_status,
    model_id,
    event_type,
    readout_method,
    coalesce(category, 'unknown') as category,
    count(*) as events
from labelled
group by all;
