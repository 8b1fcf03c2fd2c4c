-- One row per run, model, condition, scope and loop t, for the examples seen at both t and t + 1.
-- It is also split by depth, family or split where asked; otherwise those columns are null.
-- post_nominal holds only those whose right answer has settled by t; all_loops_observational holds
-- all.
create or replace macro repair_damage_by(by_depth := false, by_family := false, by_split := false) as table
-- An example's readouts are bits, 32 loops to a word: several times as quick as a row for each.
with words as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        task_depth,
        settled_from_loop,
        (loop_index - 1) >> 5 as word,
        bit_or(1::bigint << ((loop_index - 1) & 31)) as seen,
        bit_or(final_correct::bigint << ((loop_index - 1) & 31)) as correct
    from stored.readout
    group by all
),
-- A word's last pair ends on the first loop of the next, so each word lends that to the one before.
examples as (
    select
        * exclude (word, seen, correct, back),
        word - back as word,
        bit_or(if(back = 0, seen, (seen & 1) << 32)) as seen,
        bit_or(if(back = 0, correct, (correct & 1) << 32)) as correct
    from (select *, unnest(if(word = 0, [0], [0, 1])) as back from words)
    group by all
),
-- Many examples are alike over any eight pairs, so they are counted before the pairs are taken apart.
stretches as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        settled_from_loop,
        32 * word + shift + 1 as first_loop,
        ((seen & (seen >> 1)) >> shift) & 255 as pairs,
        (correct >> shift) & 511 as answers,
        count(*) as examples
    from (select *, unnest([0, 8, 16, 24]) as shift from examples)
    where pairs <> 0
    group by all
),
cells as (
    select
        * exclude (settled_from_loop, first_loop, pairs, answers, examples, pair),
        (first_loop + pair)::integer as loop_index,
        coalesce(first_loop + pair >= settled_from_loop, false) as is_settled,
        (answers >> pair) & 1 = 1 as was_right,
        (answers >> pair) & 2 = 2 as is_right,
        sum(examples) as examples
    from (select *, unnest(range(8)) as pair from stretches)
    where (pairs >> pair) & 1 = 1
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
