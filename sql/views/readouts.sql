-- One row per example and loop of a looped model. Correctness is by argmax; margins are raw
-- logits. Targets are labels, and the intermediate ones are null after the task's last step.
create or replace view readouts as
select
    readout.event_id,
    readout.event_type,
    readout.run_id,
    runs.status as run_status,
    readout.model_id,
    readout.query,
    readout.condition,
    readout.split,
    readout.family,
    readout.example_id,
    readout.seed,
    readout.task_depth,
    readout.settled_from_loop,
    readout.loop_index,
    readout.prediction,
    readout.final_target,
    readout.final_correct,
    readout.final_margin,
    readout.intermediate_target,
    readout.intermediate_correct,
    readout.intermediate_margin,
    readout.intermediate_loss,
    readout.loop_index > readout.task_depth as post_completion,
    readout.target_rank,
    readout.predicted_margin,
    readout.answer_entropy,
    readout.stop_probability,
    readout.state_norm,
    readout.update_norm,
    readout.state_cosine,
    readout.metadata
from stored.readout as readout
left join runs on runs.run_id = readout.run_id;
