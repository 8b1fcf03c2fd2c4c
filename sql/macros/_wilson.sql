-- The lower (side -1) or upper (side 1) end of Wilson's 95% interval for a rate in n trials.
create or replace macro _wilson(rate, n, side) as abs(round(
    (rate + 1.920729410347 / n + side * 1.959963984540 * sqrt(rate * (1 - rate) / n + 0.960364705174 / n ** 2))
    / (1 + 3.841458820694 / n),
    9
));
