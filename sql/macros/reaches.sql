-- True where a value is at least a threshold, allowing for rounding: 0.6 - 0.4 reaches 0.2.
create or replace macro reaches(value, threshold) as
coalesce(value >= threshold - 1e-9, false);
