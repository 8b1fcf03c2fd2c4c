-- One row per condition of run $1: its repairs and damages over all settled loops.
select
    condition,
    sum(wrong_to_right) as repairs,
    sum(wrong_denominator) as of_wrong,
    sum(right_to_wrong) as damages,
    sum(right_denominator) as of_right
from repair_damage
where run_id = $1 and scope = 'post_nominal'
group by all
order by all
