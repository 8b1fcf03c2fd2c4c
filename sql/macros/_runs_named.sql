-- The runs that a text may mean: the one of that name, or else those whose id it begins.
create or replace macro _runs_named(wanted) as list_transform(
    [_run_names()],
    lambda known: if(
        wanted = 'latest' or list_contains(list_transform(known, lambda run: run.name), wanted),
        list_filter(known, lambda run: if(wanted = 'latest', run.is_latest, run.name = wanted)),
        list_filter(known, lambda run: starts_with(run.run_id, wanted))
    )
)[1];
