-- One row per example of every full sweep: where a policy would have stopped. All but stop_head
-- wait for the task's depth. Only oracle reads labels: it stops where the answer is right for the
-- next k loops or, without k, to the end. learned takes a head's five weights and then its bias. An
-- example that lacks what the policy reads, or has a missing loop, is left out.
create or replace macro replay_stops(policy, threshold := null, k := null, head := null) as table
with sweeps as (
    select
        *,
        max(loop_index) over example as budget
    from readouts
    where stopped is null and valid_answer is null
    window example as (partition by run_id, model_id, condition, split, family, example_id)
    qualify count(*) over example = budget and case policy
        when 'margin' then count(predicted_margin) over example = budget
        when 'entropy' then count(answer_entropy) over example = budget
        when 'stop_head' then count(stop_probability) over example = budget
        when 'learned' then count(predicted_margin + answer_entropy) over example = budget
        else true
    end
),
signals as (
    select
        *,
        list(prediction) over (
            example rows between greatest(coalesce(k, 2), 1) - 1 preceding and current row
        ) as recent,
        list(prediction) over (example rows between 3 preceding and current row) as last_four,
        _run_length(list_filter([1, 2, 3, 4], lambda back: last_four[-back] = prediction), 1) as repeats,
        min(loop_index) filter (not final_correct) over (
            example rows between current row and unbounded following
        ) as next_wrong_loop
    from sweeps
    window example as (
        partition by run_id, model_id, condition, split, family, example_id
        order by loop_index
    )
),
replayed as (
    select
        *,
        case
            when policy not in ('requested_depth', 'oracle', 'stability', 'margin', 'entropy', 'stop_head', 'learned')
                then error('choose requested_depth, oracle, stability, margin, entropy, stop_head or learned')
            when policy in ('stop_head', 'learned') and threshold not between 0 and 1
                then error('this threshold is a probability, between 0 and 1')
            when k < if(policy = 'stability', 2, 1) then error('k is too small for this policy')
            when k is not null and policy not in ('stability', 'oracle')
                then error('this policy takes no k')
            when threshold is not null and policy not in ('margin', 'entropy', 'stop_head', 'learned')
                then error('this policy takes no threshold')
            when policy in ('margin', 'entropy', 'stop_head', 'learned') and threshold is null
                then error('this policy needs threshold := ')
            when coalesce(list_count(head::double[]), 0) <> if(policy = 'learned', 6, 0)
                then error('learned, and no other policy, takes head := [five weights, bias]')
            when policy = 'stop_head' then reaches(stop_probability, threshold)
            when loop_index < task_depth then false
            when policy = 'requested_depth' then true
            when policy = 'stability' then len(recent) = coalesce(k, 2) and list_unique(recent) = 1
            when policy = 'margin' then reaches(predicted_margin, threshold)
            when policy = 'entropy' then reaches(threshold, answer_entropy)
            when policy = 'learned' then reaches(
                (1 + tanh(list_dot_product(head::double[], [
                    loop_index / budget, task_depth / budget, predicted_margin, answer_entropy, repeats / 4, 1
                ]) / 2)) / 2,
                threshold
            )
            when policy = 'oracle'
                then coalesce(next_wrong_loop, budget + 1) >= coalesce(loop_index + k, budget + 1)
        end as fires,
        concat(policy, ' at ' || threshold, ' over ' || k, ' with ' || head::varchar) as policy
    from signals
)
select * from _stops_at('replayed');
