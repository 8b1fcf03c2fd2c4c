-- One row per run of `pts discover` that chose a setting, on its test questions. p_value is its rank
-- among the random directions. It is 'specific' if its contrast is above zero and p_value is at most
-- 0.05, 'unspecific' if only the first holds, and else 'not_shown'. advantage is its contrast less
-- that of the two instructions, with a 95% interval.
create or replace view steering_verdicts as
with tested as (
    select * from steering_contrasts where split = 'test'
),
against_random as (
    select
        chosen.run_id,
        count(*) as random_directions,
        max(random.contrast) as best_random_contrast,
        (1 + count(*) filter (reaches(random.contrast, chosen.contrast))) / (1 + count(*)) as p_value
    from tested as chosen
    inner join tested as random on random.run_id = chosen.run_id and random.kind = 'random'
    where chosen.is_chosen
    group by chosen.run_id
),
against_prompt as (
    select
        chosen.run_id,
        favg(prompt.contrast) as prompt_contrast,
        favg(chosen.contrast - prompt.contrast) as advantage,
        _half_width(stddev_samp(chosen.contrast - prompt.contrast), count(*)) as half_width
    from _steered_both_ways() as chosen
    inner join _steered_both_ways() as prompt using (run_id, dataset_item_id)
    where chosen.is_chosen and prompt.kind = 'prompt'
    group by chosen.run_id
)
select
    tested.* exclude (split, kind, direction, is_chosen),
    against_random.* exclude (run_id),
    case
        when not coalesce(tested.contrast_low > 1e-9, false) then 'not_shown'
        when reaches(0.05, against_random.p_value) then 'specific'
        else 'unspecific'
    end as verdict,
    against_prompt.prompt_contrast,
    against_prompt.advantage,
    against_prompt.advantage - against_prompt.half_width as advantage_low,
    against_prompt.advantage + against_prompt.half_width as advantage_high
from tested
inner join against_random using (run_id)
inner join against_prompt using (run_id)
where tested.is_chosen;
