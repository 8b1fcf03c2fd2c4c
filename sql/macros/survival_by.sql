-- One row per run, model, condition and number of extra loops, for examples whose right answer
-- settles. It is also split by depth, family or split where asked; otherwise those columns are
-- null. Survival starts at the first correct loop once it has, is not restored by recovery, and is
-- censored at the first loop that is missing. It is a share of those observed, not adjusted for
-- censoring.
create or replace macro survival_by(by_depth := false, by_family := false, by_split := false) as table
with examples as (
    select
        run_id,
        model_id,
        condition,
        split,
        family,
        example_id,
        task_depth,
        max(loop_index) as last_loop,
        min(if(final_correct and loop_index >= settled_from_loop, loop_index, null)) as first_correct,
        -- One list is half the cost of two, so a loop that is right is negated.
        list(if(final_correct, -loop_index, loop_index)) as seen
    from stored.readout
    where settled_from_loop is not null
    group by all
),
lengths as (
    select
        *,
        case
            when first_correct is null then 0
            -- Without a gap there is no list to walk, which is most of the cost.
            when len(seen) = last_loop then last_loop - first_correct + 1
            else _run_length(list_transform(seen, lambda signed: abs(signed)), first_correct)
        end as seen_for,
        list_min(list_filter(seen, lambda later: later > first_correct)) as first_wrong
    from examples
),
spans as (
    select
        run_id,
        model_id,
        condition,
        if(by_depth, task_depth, null) as task_depth,
        if(by_family, family, null) as family,
        if(by_split, split, null) as split,
        seen_for,
        least(seen_for, first_wrong - first_correct) as correct_for,
        max(last_loop) as last_loop,
        count(*) as examples
    from lengths
    group by all
),
horizons as (
    select
        *,
        -- Without an order, DuckDB would compute all of the above a second time for this.
        max(last_loop) over (partition by run_id, model_id, condition order by last_loop desc) as horizon
    from spans
),
offsets as (
    select
        *,
        unnest(range(horizon)) as extra_loops
    from horizons
),
counts as (
    select
        * exclude (seen_for, correct_for, last_loop, horizon, examples),
        sum(if(correct_for > 0, examples, 0))::bigint as solved,
        sum(if(correct_for = 0, examples, 0))::bigint as never_solved,
        sum(if(seen_for > extra_loops, examples, 0))::bigint as observed,
        sum(if(correct_for > extra_loops, examples, 0))::bigint as continuously_correct
    from offsets
    group by all
)
select
    counts.*,
    counts.solved - counts.observed as censored,
    counts.continuously_correct / nullif(counts.observed, 0) as survival,
    runs.status as run_status
from counts
left join runs on runs.run_id = counts.run_id;
