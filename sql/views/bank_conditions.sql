-- One row per bank and condition. diversity is the mean, over all its pairs of samples, of 1 minus
-- the cosine of their sets of token bigrams: 0 for copies, and 1 with nothing in common.
create or replace view bank_conditions as
with counts as (
    select
        run_id,
        run_status,
        condition,
        count(distinct question_index) as questions,
        count(*) as samples,
        count(accepted) as judged,
        count(*) filter (accepted) as accepted,
        count(success) as graded,
        count(*) filter (success) as correct,
        count(distinct token_ids) as unique_samples
    from samples
    group by run_id, run_status, condition
),
bigram_sets as (
    select run_id, condition, _token_bigrams(token_ids) as bigrams from stored.samples
),
-- Of unit vectors, the cosines of all ordered pairs sum to |Σv|² − n, so no pair is listed.
by_bigram as (
    select run_id, condition, fsum(weight) ** 2 - fsum(weight ** 2) as cosines
    from (
        select run_id, condition, unnest(bigrams) as bigram, 1 / sqrt(len(bigrams)) as weight
        from bigram_sets
    )
    group by run_id, condition, bigram
),
by_condition as (
    select run_id, condition, fsum(cosines) as cosines from by_bigram group by run_id, condition
)
select
    counts.*,
    accepted / nullif(judged, 0) as acceptance_rate,
    correct / nullif(graded, 0) as accuracy,
    unique_samples / samples as uniqueness,
    samples * (samples - 1) // 2 as pairs,
    abs(round(1 - cosines / nullif(2 * pairs, 0), 12)) as diversity
from counts
inner join by_condition using (run_id, condition);
