-- One row per example, loop and layer of a sweep with --lens: what the logit lens reads from that
-- block's output at the answer's position. Blocks that run once appear at loop 1. The prediction and
-- the probabilities are among the allowed answers, and top_token is of the whole vocabulary.
create or replace view loop_lens as
select
    lens.run_id,
    readouts.run_status,
    readouts.model_id,
    readouts.condition,
    lens.example_id,
    readouts.graph_id,
    readouts.task_depth,
    lens.loop_index,
    lens.layer,
    lens.top_token,
    lens.prediction,
    lens.prediction = readouts.prediction as is_the_loops_answer,
    lens.prediction = readouts.final_target as final_correct,
    lens.final_prob,
    lens.prediction = readouts.intermediate_target as intermediate_correct,
    lens.intermediate_prob
from stored.loop_lens as lens
inner join readouts
    on readouts.run_id = lens.run_id
    and readouts.example_id = lens.example_id
    and readouts.loop_index = lens.loop_index;
