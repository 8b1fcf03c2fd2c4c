-- One row per run, with its last status and the manifest of its last attempt. outcome names what
-- its `success` columns say, where that is not a right answer. A run that is retracted, or made from
-- one, is in no other view.
create or replace view runs as
with histories as (
    select
        *,
        min(recorded_at) over run as started_at,
        max(error) filter (status = 'damaged') over run as damage
    from stored.runs
    window run as (partition by run_id)
    qualify row_number() over (run order by sequence desc nulls last) = 1
)
select
    latest.run_id,
    facts.run_number,
    latest.kind,
    case
        when facts.is_retracted then 'retracted'
        when latest.damage is not null then 'damaged'
        when latest.error = 'interrupted' then 'interrupted'
        else latest.status
    end as status,
    coalesce(latest.damage, nullif(latest.error, 'interrupted')) as error,
    latest.started_at,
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
    latest.settings ->> 'outcome_name' as outcome,
    facts.name,
    facts.tags,
    facts.retracted_for
from histories as latest
inner join stored.run_facts as facts on facts.run_id = latest.run_id;
