-- How many of the loops first, first + 1, … are in a list before one is missing.
create or replace macro _run_length(loops, first) as
coalesce(
    len(list_filter(
        list_sort(list_filter(loops, lambda later: later >= first)),
        lambda loop_index, place: loop_index = first + place - 1
    )),
    0
);
