-- The id of the run that a name, a unique prefix or 'latest' means. No match, several, or a retracted
-- run is an error. A DPO export's run is never the latest.
create or replace macro run_id_of(name) as
-- With no subquery this folds to a constant, so a filter on it opens only that run's files.
case
    when name is null then null
    when list_transform(_runs_named(name), lambda run: run.is_shown) = [true] then _runs_named(name)[1].run_id
    else error(list_transform([len(_runs_named(name))], lambda found: if(
        found = 1,
        'run ' || name || ' is retracted; pts runs ' || name || ' --restore undoes that',
        found || ' runs match ' || name || '; the runs view lists them'
    ))[1])
end;
