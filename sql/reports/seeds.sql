-- Each finished fit, and the mean over its condition's seeds.
with fits as (
    select * from study_fits where $chosen and run_status = 'complete'
)
select
    study_id,
    split,
    condition,
    case
        when list_contains((settings -> 'plan' -> 'candidates')::varchar[], condition) then 'candidate'
        when list_contains((settings -> 'plan' -> 'controls')::varchar[], condition) then 'control'
        when fits.seed is null then 'shortcut'
        else 'other'
    end as role,
    fits.seed,
    examples,
    $accuracy as accuracy,
    favg($accuracy) over (partition by study_id, split, condition) as mean
from fits
inner join runs using (run_id)
where $accuracy is not null
order by all
