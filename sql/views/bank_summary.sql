-- One row per bank. diversity is as in bank_conditions, over `pairs` of the `all_pairs`: all of
-- them up to 100,000, and past that a sample in which each is as likely, fixed by the run's seed.
create or replace view bank_summary as
with counts as (
    select
        run_id,
        run_status,
        count(distinct condition) as conditions,
        count(distinct question_index) as questions,
        count(*) as samples,
        count(accepted) as judged,
        count(*) filter (accepted) as accepted,
        count(success) as graded,
        count(*) filter (success) as correct,
        count(distinct token_ids) as unique_samples,
        count(*) * (count(*) - 1) // 2 as all_pairs
    from samples
    group by run_id, run_status
),
-- Seeds are hashes, so they set the samples on a ring in a random order.
ring as (
    select
        run_id,
        row_number() over (partition by run_id order by seed) - 1 as place,
        _token_bigrams(token_ids) as bigrams
    from stored.samples
),
-- Neighbours first, then those two apart, and so on. No pair comes twice.
chosen as (
    select run_id, k % samples as one, (k + k // samples + 1) % samples as other
    from (select run_id, samples, unnest(range(least(all_pairs, 100000))) as k from counts)
),
distances as (
    select
        chosen.run_id,
        count(*) as pairs,
        favg(
            1 - len(list_intersect(a.bigrams, b.bigrams)) / sqrt(len(a.bigrams) * len(b.bigrams))
        ) as diversity
    from chosen
    inner join ring as a on a.run_id = chosen.run_id and a.place = chosen.one
    inner join ring as b on b.run_id = chosen.run_id and b.place = chosen.other
    group by chosen.run_id
),
skips as (
    select run_id, count(skip_reason) as questions from stored.questions group by run_id
)
select
    counts.*,
    coalesce(skips.questions, 0) as skipped_questions,
    accepted / nullif(judged, 0) as acceptance_rate,
    correct / nullif(graded, 0) as accuracy,
    unique_samples / samples as uniqueness,
    coalesce(distances.pairs, 0) as pairs,
    round(distances.diversity, 12) as diversity
from counts
left join distances using (run_id)
left join skips using (run_id);
