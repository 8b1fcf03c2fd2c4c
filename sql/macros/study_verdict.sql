-- One row per criterion of a study's plan, each with the verdict of them all. lower_bound is the
-- seeded bootstrap's for the rivals on dev_shift, as `pts compare` gives it. That bound must be
-- passed, and any other limit only reached. A value that could not be measured meets nothing.
create or replace macro study_verdict(run_ids, lower_bound) as table
with rivals as (
    select * from study_rivals(run_ids)
),
means as (
    select * from study_means(run_ids)
),
gaps as (
    select
        ours.split,
        ours.accuracy - theirs.accuracy as accuracy,
        ours.four_group_accuracy - theirs.four_group_accuracy as four_group_accuracy,
        ours.nll - theirs.nll as nll,
        ours.macs / nullif(theirs.macs, 0) as mac_ratio
    from rivals
    inner join means as ours on ours.condition = rivals.candidate
    inner join means as theirs on theirs.condition = rivals.control and theirs.split = ours.split
),
shifted as (
    select * from study_fits where list_contains(run_ids, run_id) and split = 'dev_shift'
),
-- A rule that has no seed is paired with each.
wins as (
    select count(*) filter (not reaches(theirs.accuracy, ours.accuracy)) as wins
    from rivals
    inner join shifted as ours on ours.condition = rivals.candidate
    inner join shifted as theirs
        on theirs.condition = rivals.control and coalesce(theirs.seed = ours.seed, true)
),
measured as (
    select place, criterion, value::double as value
    from gaps as shift, gaps as within, wins, lateral (
        values
            (1, 'min_shift_accuracy_gain', shift.accuracy),
            (2, 'min_shift_four_group_gain', shift.four_group_accuracy),
            (3, 'max_in_accuracy_loss', -within.accuracy),
            (4, 'max_shift_nll_increase', shift.nll),
            (5, 'min_paired_seed_wins', wins.wins),
            (6, 'min_world_bootstrap_lower_bound', lower_bound),
            (7, 'max_head_mac_ratio', shift.mac_ratio)
    ) as criteria (place, criterion, value)
    where shift.split = 'dev_shift' and within.split = 'dev_in'
),
limits as (
    select any_value(settings -> 'plan' -> 'continuation') as limits
    from runs
    where list_contains(run_ids, run_id)
),
judged as (
    select
        place,
        criterion,
        (limits ->> criterion)::double as "limit",
        value,
        value is not null and case
            when ends_with(criterion, '_bound') then not reaches("limit", value)
            when starts_with(criterion, 'min_') then reaches(value, "limit")
            else reaches("limit", value)
        end as met
    from measured, limits
    where (limits ->> criterion) is not null
)
select
    criterion,
    "limit",
    value,
    met,
    if(bool_and(met) over (), 'eligible_for_confirmation', 'stop_before_confirmation') as verdict
from judged
order by place;
