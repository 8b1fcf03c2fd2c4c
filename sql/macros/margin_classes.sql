-- One row per run, model, condition, task depth, target basis and loop. By raw-logit margin, an
-- answer is wrong at 0 or less (so a tie is wrong), fragile under gamma, and robust from gamma.
create or replace macro margin_classes(gamma) as table
with margins as (
    select *, 'final' as basis, final_margin as target_margin from readouts
    union all
    select *, 'intermediate' as basis, intermediate_margin as target_margin from readouts
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    basis,
    loop_index,
    count(*) as examples,
    avg(target_margin) as mean_margin,
    median(target_margin) as median_margin,
    count(*) filter (target_margin <= 0) as wrong,
    count(*) filter (target_margin > 0 and target_margin < gamma) as fragile,
    count(*) filter (target_margin > 0 and target_margin >= gamma) as robust
from margins
where target_margin is not null
group by all;
