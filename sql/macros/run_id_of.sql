-- The id of the run that a unique prefix or 'latest' names. No match, or several, is an error.
-- A DPO export's run is never the latest.
create or replace macro run_id_of(name) as (
    select
        case
            when name is null then null
            when count(*) = 1 then any_value(run_id)
            else error(count(*) || ' runs match ' || name || '; the runs view lists their ids')
        end
    from runs
    where if(
        name = 'latest',
        run_number = (select max(run_number) from runs where kind != 'pairs'),
        starts_with(run_id, name)
    )
);
