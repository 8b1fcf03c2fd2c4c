-- One row per audit run and imported pivot. A token that the sampler gives probability
-- token_prob moves P(success) by at most 1 - token_prob. The verdict is ruled_out where that is
-- under the threshold, possible where it is not, and unverifiable, with a reason, where
-- token_prob could not be had.
create or replace view audits as
select
    audit.run_id,
    runs.status as run_status,
    audit.event_id,
    tokens.model_id,
    tokens.query,
    tokens.context,
    tokens.label,
    tokens.prob_delta,
    audit.token_prob,
    1 - audit.token_prob as max_abs_prob_delta,
    audit.threshold,
    case
        when audit.token_prob is null then 'unverifiable'
        -- The slack is float32's, as in the search.
        when 1 - audit.token_prob < audit.threshold - 1e-6 then 'ruled_out'
        else 'possible'
    end as verdict,
    audit.reason,
    runs.settings ->> 'assumption' as assumption
from stored.audits as audit
inner join stored.pivotal_token as tokens on tokens.event_id = audit.event_id
left join runs on runs.run_id = audit.run_id;
