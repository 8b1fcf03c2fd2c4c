-- The correlation of x and y with z held fixed, from their three correlations. A constant z has none.
create or replace macro _partial(xy, xz, yz) as if(
    isfinite(xz) and isfinite(yz),
    (xy - xz * yz) / sqrt(if(greatest(abs(xz), abs(yz)) < 1 - 1e-9, (1 - xz ** 2) * (1 - yz ** 2), null)),
    xy
);
