-- One row per run, model, condition, scope and loop t, for the examples seen at both t and t + 1.
-- It is also split by depth, family or split where asked; otherwise those columns are null.
-- post_nominal holds only those whose right answer has settled by t; all_loops_observational holds
-- all.
create or replace macro repair_damage_by(by_depth := false, by_family := false, by_split := false) as table
with steps as (
    select
        run_id,
        model_id,
        condition,
        task_depth,
        family,
        split,
        loop_index,
        coalesce(loop_index >= settled_from_loop, false) as is_settled,
        final_correct as was_right,
        -- The next readout, as twice its loop plus its correctness: one value to carry, not two.
        lead(2 * loop_index + final_correct::integer) over (
            partition by run_id, model_id, condition, split, family, example_id
            order by loop_index
        ) as following
    from stored.readout
),
cells as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        loop_index,
        is_settled,
        was_right,
        following % 2 = 1 as is_right,
        count(*) as examples
    from steps
    where following // 2 = loop_index + 1
    group by all
),
counts as (
    select
        cells.* exclude (is_settled, was_right, is_right, examples),
        scopes.scope,
        sum(examples)::bigint as examples,
        sum(if(not was_right and not is_right, examples, 0))::bigint as wrong_to_wrong,
        sum(if(not was_right and is_right, examples, 0))::bigint as wrong_to_right,
        sum(if(was_right and is_right, examples, 0))::bigint as right_to_right,
        sum(if(was_right and not is_right, examples, 0))::bigint as right_to_wrong
    from cells
    cross join (values ('all_loops_observational'), ('post_nominal')) as scopes (scope)
    where scopes.scope = 'all_loops_observational' or cells.is_settled
    group by all
),
rates as (
    select
        *,
        wrong_to_wrong + wrong_to_right as wrong_denominator,
        right_to_right + right_to_wrong as right_denominator,
        wrong_to_right / nullif(wrong_denominator, 0) as repair_rate,
        right_to_wrong / nullif(right_denominator, 0) as damage_rate,
        right_denominator / examples as accuracy_at_t,
        (wrong_to_right + right_to_right) / examples as accuracy_at_next,
        (wrong_to_right - right_to_wrong) / examples as net_gain
    from counts
)
select
    rates.*,
    runs.status as run_status
from rates
left join runs on runs.run_id = rates.run_id;
