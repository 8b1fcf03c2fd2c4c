-- One row per run, model, condition, loop and layer of a sweep with --lens. agreement is with the
-- answer that the loop ends on. Intermediate figures count only the examples that still have a step.
create or replace view lens_by_loop as
select
    run_id,
    run_status,
    model_id,
    condition,
    loop_index,
    layer,
    count(*) as examples,
    count(distinct graph_id) as graphs,
    avg(is_the_loops_answer::integer) as agreement,
    avg(final_correct::integer) as final_accuracy,
    avg(final_prob) as mean_final_prob,
    count(intermediate_correct) as intermediate_examples,
    avg(intermediate_correct::integer) as intermediate_accuracy,
    avg(intermediate_prob) as mean_intermediate_prob
from loop_lens
group by all;
