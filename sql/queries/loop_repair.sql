-- One row per condition of run $1, at a few loops.
select
    condition,
    loop_index,
    examples,
    wrong_to_right as repairs,
    repair_rate,
    right_to_wrong as damages,
    damage_rate,
    net_gain
from repair_damage
where run_id = $1 and scope = 'post_nominal'
qualify loop_index in (0, 3, 6, 12, 24) or bit_count(loop_index) = 1 or loop_index = max(loop_index) over ()
order by all
