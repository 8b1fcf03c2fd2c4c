-- One row per run, model, condition, task depth and whether the previous answer was right, over
-- loops 2 to that depth: how often an answer is where the rules lead from the model's own previous
-- one. A step whose rule is unknown is not judged. The interval takes a graph as one trial.
create or replace view local_consistency as
with steps as (
    select
        *,
        lag(loop_index) over example = loop_index - 1 as is_adjacent,
        lag(prediction) over example as previous,
        lag(intermediate_correct) over example as previous_correct
    from stored.readout
    where intermediate_target is not null
    window example as (partition by run_id, model_id, condition, example_id order by loop_index)
),
followed as (
    select
        graphs.*,
        steps.previous_correct,
        steps.prediction = nullif(graphs.rule_table[ascii(steps.previous) - 64], '?') as follows
    from steps
    inner join pointer_graphs as graphs
        on graphs.run_id = steps.run_id
        and graphs.model_id is not distinct from steps.model_id
        and graphs.condition is not distinct from steps.condition
        and graphs.example_id = steps.example_id
    where steps.is_adjacent and regexp_full_match(steps.previous, '[A-Z]')
),
by_graph as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        task_depth,
        previous_correct,
        graph_id,
        count(*) as seen,
        count(follows) as known,
        count(*) filter (follows) as hits
    from followed
    group by all
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    previous_correct,
    count(*) filter (known > 0) as graphs,
    sum(seen)::bigint as steps,
    sum(known)::bigint as judged,
    sum(hits)::bigint as consistent,
    sum(hits) / nullif(sum(known), 0) as consistency,
    _graph_bound(hits, known, -1) as low,
    _graph_bound(hits, known, 1) as high
from by_graph
group by run_id, run_status, model_id, condition, task_depth, previous_correct;
