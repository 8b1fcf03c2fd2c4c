-- One row per run of `pts discover`, split and setting: dose and response. kind is 'found', 'random',
-- 'prompt' or 'none'. strength is a signed share of the states' norm, or a prompt's sign. delta is the
-- outcome's rate less the unsteered one, by question, with a 95% interval over the questions. kl is how
-- far the setting moves the next token along ordinary text, in nats.
create or replace view steering_effects as
with paired as (
    select
        trial.*,
        trial.successes / trial.samples as own_rate,
        plain.successes / plain.samples as plain_rate,
        plain.answered / plain.samples as plain_answered
    from stored.steering_trials as trial
    inner join stored.steering_trials as plain
        on (plain.run_id, plain.split, plain.dataset_item_id) = (trial.run_id, trial.split, trial.dataset_item_id)
        and plain.kind = 'none'
),
settings as (
    select
        run_id,
        split,
        kind,
        direction,
        layer,
        strength,
        is_chosen,
        count(*) as questions,
        favg(own_rate) as rate,
        favg(own_rate - plain_rate) as delta,
        delta - _half_width(stddev_samp(own_rate - plain_rate), questions) as delta_low,
        delta + _half_width(stddev_samp(own_rate - plain_rate), questions) as delta_high,
        favg(answered / samples) / nullif(favg(plain_answered), 0) as answered_ratio,
        max(kl) as kl
    from paired
    group by run_id, split, kind, direction, layer, strength, is_chosen
)
select settings.run_id, runs.status as run_status, settings.* exclude (run_id)
from settings
left join runs on runs.run_id = settings.run_id;
