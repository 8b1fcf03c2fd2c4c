-- One row per example of two runs, such as two checkpoints or two precisions. Where a run has
-- several conditions, each pairs with its namesake. Runs whose examples, loops, prompts or targets
-- differ are an error. A change is the second run's value minus the first's.
create or replace macro compare_sweeps(first_run, second_run) as table
with sides as (
    select run_id, condition, count(*) over (partition by run_id) as conditions
    from stored.readout
    where run_id in (run_id_of(first_run), run_id_of(second_run))
    group by run_id, condition
),
keyed as (
    select
        *,
        if(max(conditions) over () > 1, coalesce(condition, ''), '') as pairing
    from sides
),
namesakes as (
    select
        one.run_id as first_run_id,
        one.condition as first_condition,
        other.run_id as second_run_id,
        other.condition as second_condition
    from (from keyed where run_id = run_id_of(first_run)) as one
    full join (from keyed where run_id = run_id_of(second_run)) as other on other.pairing = one.pairing
),
paired as (
    from _paired_examples('namesakes', [run_id_of(first_run), run_id_of(second_run)])
)
select * exclude (first_run_id, second_run_id, is_paired, nominal_flips, max_target_margin_change, graph_id),
    nominal_flips,
    max_target_margin_change,
    graph_id
from paired
where (
    select if(
        bool_and(is_paired) is not false,
        true,
        error('these runs differ in their examples, loops or targets, so they cannot be paired')
    )
    from paired
);
