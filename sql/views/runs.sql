-- One row per run, with its last status and the manifest of its last attempt. outcome names what
-- its `success` columns say, where that is not a right answer.
create or replace view runs as
with histories as (
    select
        run_id,
        min(sequence) as first_sequence,
        max(sequence) as last_sequence,
        min(recorded_at) as started_at
    from stored.runs
    group by run_id
)
select
    latest.run_id,
    row_number() over (order by histories.first_sequence) as run_number,
    latest.kind,
    latest.status,
    latest.error,
    histories.started_at,
    latest.recorded_at as updated_at,
    latest.source_run_id,
    latest.command,
    latest.model_id,
    latest.model_revision,
    latest.dataset_id,
    latest.data_hash,
    latest.grader,
    latest.seed,
    latest.device,
    latest.hardware,
    latest.dtype,
    latest.batch_size,
    latest.threads,
    latest.sampler_path,
    latest.code_revision,
    latest.settings,
    latest.packages,
    latest.settings ->> 'outcome_name' as outcome
from histories
inner join stored.runs as latest on latest.sequence = histories.last_sequence;
