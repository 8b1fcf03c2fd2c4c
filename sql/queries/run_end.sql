-- One row: what run $1 cost, how its searches ended, and how likely the traces are that it did not
-- sample.
with ends as (
    select
        count(distinct trace_id) filter (status = 'unresolved') as unresolved,
        count(distinct trace_id) as searched,
        any_value(band) as band,
        bool_or(rollouts is null) as is_regraded
    from searches
    where run_id = $1
),
chosen as (
    select
        count(*) as chosen,
        any_value(source) as source,
        sum(len(token_probs)) as trace_tokens,
        sum(mean_token_prob * len(token_probs)) / trace_tokens as mean_token_prob,
        exp(-sum(mean_log_prob * len(token_probs)) / trace_tokens) as perplexity,
        sum(undrawable_tokens) as undrawable_tokens
    from traces
    where run_id = $1 and source <> 'sampled'
)
select
    *,
    (
        select histogram(conclusion)
        from (select distinct trace_id, conclusion from searches where run_id = $1)
    ) as conclusions,
    (select count(*) from rejects where run_id = $1) as rejects,
    (select count(*) from forced_answers where run_id = $1) as forced_points
from ends, chosen
