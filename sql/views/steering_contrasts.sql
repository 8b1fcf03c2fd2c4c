-- One row per run of `pts discover`, split and setting without its sign: the outcome's rate with it
-- added less that with it subtracted, with a 95% interval over the questions. kl and answered_ratio are
-- the worse of the two ways.
create or replace view steering_contrasts as
with contrasts as (
    select
        run_id,
        split,
        kind,
        direction,
        layer,
        strength,
        is_chosen,
        count(*) as questions,
        favg(own.contrast) as mean,
        _half_width(stddev_samp(own.contrast), questions) as half_width
    from _steered_both_ways() as own
    group by run_id, split, kind, direction, layer, strength, is_chosen
),
costs as (
    select
        run_id,
        run_status,
        split,
        kind,
        direction,
        layer,
        abs(strength) as strength,
        max(kl) as kl,
        min(answered_ratio) as answered_ratio
    from steering_effects
    group by all
)
select
    contrasts.run_id,
    costs.run_status,
    contrasts.* exclude (run_id, mean, half_width),
    contrasts.mean as contrast,
    contrasts.mean - contrasts.half_width as contrast_low,
    contrasts.mean + contrasts.half_width as contrast_high,
    costs.kl,
    costs.answered_ratio
from contrasts
inner join costs
    on (costs.run_id, costs.split, costs.kind) = (contrasts.run_id, contrasts.split, contrasts.kind)
    and (costs.direction, costs.strength) = (contrasts.direction, contrasts.strength)
    and costs.layer is not distinct from contrasts.layer;
