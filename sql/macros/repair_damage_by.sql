-- One row per run, model, condition, scope and loop t, for the examples seen at both t and t + 1.
-- It is also split by depth, family or split where asked; otherwise those columns are null.
-- post_nominal holds only those whose right answer has settled by t; all_loops_observational holds
-- all.
create or replace macro repair_damage_by(by_depth := false, by_family := false, by_split := false) as table
-- A short list per example takes a third of the memory of a window over every readout.
with examples as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        task_depth,
        settled_from_loop,
        -- Each readout as twice its loop, plus one if it is right.
        list_sort(list(2 * loop_index::bigint + final_correct::integer)) as codes
    from stored.readout
    group by all
),
steps as (
    select
        * exclude (example_id, codes),
        unnest(codes) as code,
        unnest(codes[2:]) as next_code
    from examples
),
cells as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        (code // 2)::integer as loop_index,
        coalesce(code // 2 >= settled_from_loop, false) as is_settled,
        code % 2 = 1 as was_right,
        next_code % 2 = 1 as is_right,
        count(*) as examples
    from steps
    where next_code // 2 = code // 2 + 1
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
