-- One row per split and compared example, with its accuracy on each side. The first $1 runs are the
-- first side. A side's samples are pooled, and are null for an answer that was not sampled.
with sides as (
    select
        split,
        example_id,
        any_value(query) as query,
        place < $1 as is_first,
        sum(samples)::integer as samples,
        weighted_avg(accuracy, coalesce(compared.samples, 1)) as accuracy
    from compared
    group by split, example_id, is_first
)
select
    one.split,
    one.example_id,
    one.query,
    one.accuracy as first,
    other.accuracy as second,
    other.accuracy - one.accuracy as difference,
    one.samples as first_samples,
    other.samples as second_samples
from sides as one
inner join sides as other
    on other.split is not distinct from one.split and other.example_id = one.example_id
where one.is_first and not other.is_first
order by one.split, abs(difference) desc, one.example_id;
