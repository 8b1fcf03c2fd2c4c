-- One row per run, model, condition and task depth, over the loops up to that depth: the direct
-- head on the looped state (r) against the coda (c). A disagreement says where an error shows, and
-- not which block made it. low and high bound r_accuracy - c_accuracy, with a graph as one trial.
create or replace view direct_vs_coda as
with by_graph as (
    select
        run_id,
        run_status,
        model_id,
        condition,
        task_depth,
        graph_id,
        count(*) as judged,
        count(*) filter (r_c_agree) as agreed,
        count(*) filter (r_intermediate_correct and intermediate_correct) as of_both,
        count(*) filter (r_intermediate_correct and not intermediate_correct) as of_r,
        count(*) filter (intermediate_correct and not r_intermediate_correct) as of_c
    from readouts
    where r_intermediate_correct is not null
    group by all
)
select
    run_id,
    run_status,
    model_id,
    condition,
    task_depth,
    count(*) as graphs,
    sum(judged)::bigint as steps,
    sum(of_both)::bigint as both_right,
    sum(of_r)::bigint as r_right_c_wrong,
    sum(of_c)::bigint as c_right_r_wrong,
    sum(judged - of_both - of_r - of_c)::bigint as both_wrong,
    count(*) filter (of_r > 0) as graphs_r_right_c_wrong,
    count(*) filter (of_c > 0) as graphs_c_right_r_wrong,
    sum(agreed) / sum(judged) as agreement,
    sum(of_both + of_r) / sum(judged) as r_accuracy,
    sum(of_both + of_c) / sum(judged) as c_accuracy,
    _change_bound(of_r, of_c, judged, -1) as low,
    _change_bound(of_r, of_c, judged, 1) as high
from by_graph
group by run_id, run_status, model_id, condition, task_depth;
