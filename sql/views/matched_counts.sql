-- One row per run, model, condition and requested count: how often its first answers differ from
-- those under the largest count on the same graph and start. That largest has no row. The interval
-- is for disagreement_rate, with a graph as one trial.
create or replace view matched_counts as
with by_graph as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        requested_depth,
        graph_id,
        sum(compared_loops) as compared,
        sum(common_prefix_disagreements) as differing
    from paired_steps
    where not is_deepest and compared_loops > 0
    group by all
)
select
    run_id,
    run_status,
    model_id,
    condition,
    requested_depth,
    count(*) as graphs,
    count(*) filter (differing > 0) as disagreeing_graphs,
    sum(compared)::bigint as compared_loops,
    sum(differing)::bigint as disagreements,
    sum(differing) / sum(compared) as disagreement_rate,
    _graph_bound(differing, compared, -1) as low,
    _graph_bound(differing, compared, 1) as high
from by_graph
group by run_id, run_status, model_id, condition, requested_depth;
