-- One row per example and row of a table of first_run_id, first_condition, second_run_id and
-- second_condition. A pair is_paired if its sides have the same examples, loops, prompts and targets.
-- run_ids, unless null, is a constant list of the runs in it, so that no other run's files are opened.
create or replace macro _paired_examples(pairs, run_ids) as table
with numbered as materialized (
    select *, row_number() over () as pair
    from query_table(pairs)
),
earlier as (
    select numbered.pair, readout.*
    from numbered
    inner join stored.readout as readout
        on readout.run_id = numbered.first_run_id
        and readout.condition is not distinct from numbered.first_condition
    where run_ids is null or list_contains(run_ids, readout.run_id)
),
later as (
    select numbered.pair, readout.*
    from numbered
    inner join stored.readout as readout
        on readout.run_id = numbered.second_run_id
        and readout.condition is not distinct from numbered.second_condition
    where run_ids is null or list_contains(run_ids, readout.run_id)
),
examples as (
    select
        coalesce(earlier.pair, later.pair) as pair,
        earlier.example_id,
        earlier.task_depth,
        count(*) as loops,
        count(*) filter (earlier.prediction <> later.prediction) as prediction_flips,
        count(*) filter (earlier.prediction <> later.prediction and earlier.loop_index <= earlier.task_depth)
            as nominal_flips,
        max(abs(later.final_margin - earlier.final_margin)) as max_margin_change,
        max(abs(later.intermediate_margin - earlier.intermediate_margin)) as max_target_margin_change,
        bool_and(
            (earlier.task_depth, earlier.final_target, earlier.intermediate_target)
                is not distinct from (later.task_depth, later.final_target, later.intermediate_target)
            and earlier.event_id is not null
            and later.event_id is not null
            and earlier.settled_from_loop is not distinct from later.settled_from_loop
            and coalesce(earlier.query = later.query, true)
        ) as agrees
    from earlier
    full join later
        on later.pair = earlier.pair
        and later.example_id = earlier.example_id
        and later.loop_index = earlier.loop_index
    group by all
),
outcomes as materialized (
    select run_id, run_status, condition, example_id, graph_id, trajectory_correct, nominal_final_correct, correct_prefix_length
    from example_outcomes
    where run_ids is null or list_contains(run_ids, run_id)
)
select
    numbered.* exclude (pair),
    examples.* exclude (pair, agrees),
    bool_and(examples.agrees) over (partition by examples.pair) and coalesce(
        (first_manifest.settings ->> 'data_sha256') = (second_manifest.settings ->> 'data_sha256'), true
    ) as is_paired,
    first.graph_id,
    first.run_status as first_run_status,
    second.run_status as second_run_status,
    first.trajectory_correct as first_trajectory_correct,
    second.trajectory_correct as second_trajectory_correct,
    first.nominal_final_correct as first_final_correct,
    second.nominal_final_correct as second_final_correct,
    second.correct_prefix_length - first.correct_prefix_length as correct_prefix_change
from examples
inner join numbered on numbered.pair = examples.pair
left join runs as first_manifest on first_manifest.run_id = numbered.first_run_id
left join runs as second_manifest on second_manifest.run_id = numbered.second_run_id
left join outcomes as first
    on first.run_id = numbered.first_run_id
    and first.condition is not distinct from numbered.first_condition
    and first.example_id = examples.example_id
left join outcomes as second
    on second.run_id = numbered.second_run_id
    and second.condition is not distinct from numbered.second_condition
    and second.example_id = examples.example_id;
