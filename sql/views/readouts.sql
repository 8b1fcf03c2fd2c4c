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
    readout.cluster_id,
    readout.seed,
    readout.task_depth,
    readout.settled_from_loop,
    readout.initial_state,
    readout.loop_index,
    readout.prediction,
    readout.final_target,
    readout.final_correct,
    readout.final_margin,
    readout.final_loss,
    readout.final_brier,
    readout.is_output,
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
    readout.stopped,
    readout.latency_seconds,
    readout.valid_answer,
    readout.truncated,
    readout.metadata,
    -- The names of LoopFormer's project plan. Each is about the final target, or says otherwise.
    readout.prediction as current_prediction,
    readout.intermediate_target as correct_target_for_this_loop,
    readout.final_target as nominal_final_state,
    readout.final_target as final_answer,
    readout.final_margin as margin,
    readout.final_correct as is_correct,
    coalesce(readout.cluster_id, _graph_of(readout.example_id, readout.query)) as graph_id,
    -- An earlier release imported the direct head's columns as text in metadata.
    coalesce(readout.r_prediction, readout.metadata ->> 'r_prediction') as r_prediction,
    coalesce(readout.r_prediction, readout.metadata ->> 'r_prediction') = readout.intermediate_target
        as r_intermediate_correct,
    coalesce(readout.r_prediction, readout.metadata ->> 'r_prediction') = readout.prediction as r_c_agree,
    coalesce(
        readout.r_intermediate_loss,
        try_cast(replace(readout.metadata ->> 'r_intermediate_loss', ',', '.') as double)
    ) as r_intermediate_loss
from stored.readout as readout
left join runs on runs.run_id = readout.run_id;
