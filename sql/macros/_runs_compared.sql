-- The ids behind a RUN or RUN:CONDITION and a list of others, as a constant. It is null with no list.
-- run_id_of's error, inside a lambda, would keep it from folding to one.
create or replace macro _runs_compared(reference, others) as if(
    others is null,
    null,
    list_transform([reference] || others::varchar[], lambda side: _runs_named(split_part(side, ':', 1))[1].run_id)
);
