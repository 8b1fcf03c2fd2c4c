-- Each setting of a run of `pts discover`, on its test questions.
select run_id, kind, direction, layer, strength, is_chosen, rate, delta, delta_low, delta_high, kl
from steering_effects
where $chosen and split = 'test'
order by all
