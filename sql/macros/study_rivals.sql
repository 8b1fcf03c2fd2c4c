-- One row: a study's strongest candidate and control, by accuracy on dev_shift. A tie goes to the
-- first that the plan lists. run_ids are those of its fits.
create or replace macro study_rivals(run_ids) as table
with plan as (
    select any_value(settings -> 'plan') as plan from runs where list_contains(run_ids, run_id)
),
listed as (
    select
        role,
        unnest(names) as condition,
        generate_subscripts(names, 1) as place
    from (
        select
            unnest(['candidate', 'control']) as role,
            unnest([(plan -> 'candidates')::varchar[], (plan -> 'controls')::varchar[]]) as names
        from plan
    )
),
strongest as (
    select listed.role, listed.condition, listed.place
    from listed
    inner join study_means(run_ids) as means using (condition)
    where means.split = 'dev_shift'
    qualify reaches(means.accuracy, max(means.accuracy) over (partition by listed.role))
)
select
    arg_min(condition, place) filter (role = 'candidate') as candidate,
    arg_min(condition, place) filter (role = 'control') as control
from strongest;
