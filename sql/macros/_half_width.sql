-- Half of the 95% t interval for a mean of n values, by Fisher's expansion of that quantile. It needs five.
create or replace macro _half_width(deviation, n) as if(
    n >= 5,
    deviation / sqrt(n) * (
        1.959964 + 2.372272 / (n - 1) + 2.822499 / (n - 1) ** 2 + 2.55585 / (n - 1) ** 3 + 1.589534 / (n - 1) ** 4
    ),
    null
);
