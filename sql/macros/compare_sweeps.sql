-- One row per example of two runs, such as two checkpoints or two precisions. Where a run has
-- several conditions, each pairs with its namesake. Runs whose examples, loops, prompts or targets
-- differ are an error. A change is the second run's value minus the first's.
create or replace macro compare_sweeps(first_run, second_run) as table
with both_runs as (
    select
        *,
        count(distinct coalesce(condition, '')) over (partition by run_id) as conditions
    from readouts
    where run_id in (run_id_of(first_run), run_id_of(second_run))
),
keyed as (
    select
        *,
        if(max(conditions) over () > 1, coalesce(condition, ''), '') as pairing
    from both_runs
),
earlier as (
    select * from keyed where run_id = run_id_of(first_run)
),
later as (
    select * from keyed where run_id = run_id_of(second_run)
),
matched as (
    select
        earlier.condition as first_condition,
        later.condition as second_condition,
        earlier.example_id,
        earlier.task_depth,
        earlier.prediction <> later.prediction as is_flip,
        abs(later.final_margin - earlier.final_margin) as margin_change,
        (earlier.task_depth, earlier.final_target, earlier.intermediate_target)
            is not distinct from (later.task_depth, later.final_target, later.intermediate_target)
            and earlier.event_id is not null
            and later.event_id is not null
            and earlier.settled_from_loop is not distinct from later.settled_from_loop
            and coalesce(earlier.query = later.query, true) as agrees
    from earlier
    full join later
        on later.pairing = earlier.pairing
        and later.example_id = earlier.example_id
        and later.loop_index = earlier.loop_index
),
sources as (
    select count(distinct settings ->> 'data_sha256') <= 1 as agree
    from runs
    where run_id in (run_id_of(first_run), run_id_of(second_run))
),
examples as (
    select
        first_condition,
        second_condition,
        example_id,
        task_depth,
        count(*) as loops,
        count(*) filter (is_flip) as prediction_flips,
        max(margin_change) as max_margin_change
    from matched
    where (
        select if(
            bool_and(agrees) and (select agree from sources),
            true,
            error('these runs differ in their examples, loops or targets, so they cannot be paired')
        )
        from matched
    )
    group by all
)
select
    examples.*,
    first.run_status as first_run_status,
    second.run_status as second_run_status,
    first.trajectory_correct as first_trajectory_correct,
    second.trajectory_correct as second_trajectory_correct,
    first.nominal_final_correct as first_final_correct,
    second.nominal_final_correct as second_final_correct,
    second.correct_prefix_length - first.correct_prefix_length as correct_prefix_change
from examples
inner join example_outcomes as first
    on first.run_id = run_id_of(first_run)
    and first.condition is not distinct from examples.first_condition
    and first.example_id = examples.example_id
inner join example_outcomes as second
    on second.run_id = run_id_of(second_run)
    and second.condition is not distinct from examples.second_condition
    and second.example_id = examples.example_id;
