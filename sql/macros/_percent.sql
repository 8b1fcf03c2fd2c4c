-- A rate as a whole percent, for display. Only none shows as 0, and only all as 100.
create or replace macro _percent(rate) as
if(rate is null or rate in (0, 1), 100 * rate, least(99, greatest(1, floor(100 * rate + 0.5 + 1e-9))))::integer;
