-- The lower (side -1) or upper (side 1) end of Wilson's 95% interval for a rate in n trials.
create or replace macro _wilson(rate, n, side) as
(rate + 1.920729 / n + side * 1.959964 * sqrt(rate * (1 - rate) / n + 0.9603647 / n ** 2))
/ (1 + 3.841459 / n);
