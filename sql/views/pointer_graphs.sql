-- One row per run, model, condition and pointer task. rule_table says where A to Z lead: by the
-- prompt, or as an import rebuilt it, or else by the targets of the graph's tasks, with ? for a rule
-- that none shows. transient_length is the steps from the start to its cycle. It and cycle_period
-- are null where the known rules do not close that cycle.
create or replace view pointer_graphs as
with steps as (
    select
        *,
        _graph_of(example_id, query) as table_id,
        case
            when loop_index = 1 then initial_state
            when lag(loop_index) over example = loop_index - 1 then lag(intermediate_target) over example
        end as source
    from stored.readout
    where coalesce(regexp_matches(query, '^Rules: \( [A-Z], '), coalesce(family, 'pointer') = 'pointer')
    window example as (partition by run_id, model_id, condition, example_id order by loop_index)
),
rules as (
    -- Each terminal task has a rule of its own, so only those of one depth share a table.
    select run_id, model_id, condition, table_id, settled_from_loop, source, min(intermediate_target) as target
    from steps
    where regexp_full_match(source || ' ' || intermediate_target, '[A-Z] [A-Z]')
    group by all
    having count(distinct intermediate_target) = 1
),
shown as (
    select run_id, model_id, condition, table_id, settled_from_loop, map(list(source), list(target)) as targets
    from rules
    group by all
),
examples as (
    select
        run_id,
        model_id,
        condition,
        example_id,
        table_id,
        task_depth,
        settled_from_loop,
        any_value(cluster_id) as cluster_id,
        any_value(initial_state) as initial_state,
        any_value(intermediate_target) filter (loop_index = 1) as first_target,
        any_value(rule_table) as rebuilt,
        list_sort(regexp_extract_all(any_value(query), '[A-Z], [A-Z]')) as written
    from steps
    group by all
),
tables as (
    select
        examples.*,
        coalesce(
            if(len(written) = 26, array_to_string(list_transform(written, lambda rule: rule[4]), ''), null),
            rebuilt,
            array_to_string(
                list_transform(range(26), lambda n: coalesce(shown.targets[chr(65 + n::integer)], '?')), ''
            )
        ) as rule_table
    from examples
    left join shown
        on shown.run_id = examples.run_id
        and shown.model_id is not distinct from examples.model_id
        and shown.condition is not distinct from examples.condition
        and shown.table_id = examples.table_id
        and shown.settled_from_loop is not distinct from examples.settled_from_loop
),
paths as (
    select
        *,
        -- From the start, up to the first state that comes again or is unknown.
        list_reduce(
            list_resize([coalesce(initial_state, first_target)], 27, ''),
            lambda path, _: if(
                path[-1] between 'A' and 'Z' and instr(path, path[-1]) = length(path),
                path || rule_table[ascii(path[-1]) - 64],
                path
            )
        ) as path,
        nullif(instr(path, path[-1]), length(path)) as cycle_start
    from tables
)
select
    paths.run_id,
    runs.status as run_status,
    paths.model_id,
    paths.condition,
    paths.example_id,
    coalesce(paths.cluster_id, paths.table_id) as graph_id,
    paths.task_depth,
    paths.initial_state,
    paths.rule_table,
    if(paths.initial_state is null, null, paths.cycle_start - 1) as transient_length,
    length(paths.path) - paths.cycle_start as cycle_period
from paths
left join runs on runs.run_id = paths.run_id;
