-- One row per other sweep and condition, and per depth if asked: checkpoints or precisions against
-- one reference. Each is named as RUN or RUN:CONDITION. others is a list, by default all that have the
-- reference's examples, loops, prompts and targets; one that is named and has not is an error. A
-- change is the other's value minus the reference's. low and high bound trajectory_change, with a
-- graph as one trial.
create or replace macro compare_to_reference(reference, others := null, by_depth := false) as table
with sides as (
    select distinct run_id, condition
    from stored.readout
    where others is null or list_contains(_runs_compared(reference, others), run_id)
),
asked as (
    select reference as side, true as is_reference
    union
    select unnest(others::varchar[]), false
),
named as (
    select asked.*, sides.*
    from asked
    left join sides
        on sides.run_id = run_id_of(split_part(asked.side, ':', 1))
        and (not contains(asked.side, ':') or sides.condition = asked.side[instr(asked.side, ':') + 1:])
),
chosen as (
    select
        case
            when bool_or(run_id is null)
                then error(any_value(side) filter (run_id is null) || ' names no per-loop readouts')
            when count(*) filter (is_reference) > 1
                then error('the reference has several conditions; name one, as RUN:CONDITION')
            else any_value(run_id) filter (is_reference)
        end as first_run_id,
        any_value(condition) filter (is_reference) as first_condition
    from named
),
rivals as (
    select distinct chosen.*, other.run_id as second_run_id, other.condition as second_condition
    from chosen
    cross join (
        select run_id, condition from named where not is_reference
        union all
        select run_id, condition from sides where others is null
    ) as other
    where other.run_id is distinct from chosen.first_run_id
        or other.condition is distinct from chosen.first_condition
),
by_graph as (
    select
        second_run_id as run_id,
        second_run_status as run_status,
        second_condition as condition,
        if(by_depth, task_depth, null) as task_depth,
        graph_id,
        count(*) as asked_examples,
        sum(loops) as matched,
        sum(prediction_flips) as flips,
        sum(nominal_flips) as step_flips,
        max(max_margin_change) as final_change,
        max(max_target_margin_change) as target_change,
        count(first_trajectory_correct = second_trajectory_correct) as judged,
        count(*) filter (first_trajectory_correct and second_trajectory_correct) as kept,
        count(*) filter (second_trajectory_correct and not first_trajectory_correct) as gained,
        count(*) filter (first_trajectory_correct and not second_trajectory_correct) as lost,
        count(first_final_correct = second_final_correct) as answered,
        sum(second_final_correct::integer - first_final_correct::integer) as answers_gained,
        count(correct_prefix_change) as prefixes,
        sum(correct_prefix_change) as prefix_change
    from _paired_examples('rivals', _runs_compared(reference, others))
    where if(
        is_paired or others is null,
        is_paired,
        error('run ' || second_run_id[:12] || ' differs in its examples, loops or targets, so it cannot be paired')
    )
    group by all
)
select
    by_graph.run_id,
    by_graph.run_status,
    runs.model_id,
    runs.dtype,
    by_graph.condition,
    by_graph.task_depth,
    count(*) as graphs,
    sum(asked_examples)::bigint as examples,
    sum(kept + lost) / nullif(sum(judged), 0) as reference_trajectory_accuracy,
    sum(kept + gained) / nullif(sum(judged), 0) as trajectory_accuracy,
    sum(gained - lost) / nullif(sum(judged), 0) as trajectory_change,
    _change_bound(gained, lost, judged, -1) as low,
    _change_bound(gained, lost, judged, 1) as high,
    count(*) filter (gained > lost) as graphs_better,
    count(*) filter (gained < lost) as graphs_worse,
    sum(answers_gained) / nullif(sum(answered), 0) as final_accuracy_change,
    sum(prefix_change) / nullif(sum(prefixes), 0) as mean_correct_prefix_change,
    sum(matched)::bigint as loops,
    sum(flips)::bigint as prediction_flips,
    sum(step_flips)::bigint as nominal_flips,
    count(*) filter (flips > 0) as graphs_with_flips,
    max(final_change) as max_margin_change,
    max(target_change) as max_target_margin_change
from by_graph
left join runs on runs.run_id = by_graph.run_id
group by by_graph.run_id, by_graph.run_status, runs.model_id, runs.dtype, by_graph.condition, by_graph.task_depth;
