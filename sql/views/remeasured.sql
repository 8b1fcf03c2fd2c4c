-- One row per experiment with no edit: the effect of a trace's own text under that run's condition.
-- visit_share of the answers to the bare prompt come to the place word for word, and written_share
-- of those from the place write its text. chance_at_start and chance_otherwise are the outcome's
-- chance from the bare prompt, and where something else is written. change is the effect now less
-- the finding's own, found_delta, with a 95% interval; it is null where the two are not comparable.
create or replace view remeasured as
with found as (
    select event_id, null as canonical_answer, prob_delta as delta, delta_low, delta_high
    from findings
    where intervention_type is distinct from 'replace_sentence'
    union all
    select event_id, canonical_answer, answer_delta, delta_low, delta_high
    from answer_forks
),
compared as (
    select
        experiments.* exclude (edit, before_text, after_text, before_prefix_id, after_prefix_id),
        counts.visits / counts.samples as visit_share,
        counts.written / counts.samples as written_share,
        counts.hits_at_start / counts.samples as chance_at_start,
        counts.hits_otherwise / nullif(counts.samples - counts.written, 0) as chance_otherwise,
        coalesce(experiments.prob_delta, experiments.answer_delta) as delta,
        found.delta as found_delta,
        found.delta_low as found_low,
        found.delta_high as found_high
    from experiments
    inner join stored.experiments as counts using (run_id, experiment_index)
    left join found
        on found.event_id = experiments.event_id
        and found.canonical_answer is not distinct from experiments.canonical_answer
    where experiments.edit is null
)
select
    * exclude (delta),
    delta - found_delta as change,
    change - sqrt((delta - delta_low) ** 2 + (found_high - found_delta) ** 2) as change_low,
    change + sqrt((delta_high - delta) ** 2 + (found_delta - found_low) ** 2) as change_high
from compared;
