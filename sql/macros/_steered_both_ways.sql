-- Each question's rate with a setting added, less that with it subtracted.
create or replace macro _steered_both_ways() as table
select
    run_id,
    split,
    dataset_item_id,
    kind,
    direction,
    layer,
    abs(strength) as strength,
    is_chosen,
    sum(sign(strength) * successes) / max(samples) as contrast
from stored.steering_trials
where kind <> 'none'
group by all;
