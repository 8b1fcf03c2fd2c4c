-- One row per run of a DPO export and finding that it tried: the partner and the success rates after
-- it and after the finding, or else the reason that there is none. question_index joins `rollouts`.
create or replace view pairs as
select
    pair.run_id,
    runs.status as run_status,
    pair.question_index,
    pair.event_id,
    pair.label as partner_label,
    pair.token_id as partner_token_id,
    pair.prob as partner_prob,
    pair.pivot_prob,
    pair.reason,
    pair.partner_ids as partner_token_ids
from stored.pairs as pair
left join runs on runs.run_id = pair.run_id;
