-- One row per run, trace and measured sentence: how far it moved the answers, as a smoothed KL, and
-- then the Thought Anchors paper's measures, under its names and signs. As there, all leave out
-- rollouts with no answer, which prob_delta counts as wrong. A measure that is undefined is null.
-- Last come those of Thought Branches, which are null unless 10 rollouts stand behind them.
create or replace view sentence_importance as
with sides as (
    -- The question is joined here, or DuckDB may first match rollouts by their prefix alone.
    select
        sentence.*,
        traces.question_index,
        -- A grader of the user's own names no answers, so its answers are right and wrong.
        contains(runs.settings ->> 'oracle', ':') as is_own_grader,
        unnest([true, false]) as is_before,
        unnest([sentence.before_prefix_id, sentence.after_prefix_id]) as prefix_id
    from stored.sentences as sentence
    inner join stored.read_traces as traces
        on traces.reader_id = sentence.run_id and traces.trace_id = sentence.trace_id
    inner join runs on runs.run_id = sentence.run_id
    where sentence.samples is not null
),
answered as (
    select
        sides.run_id,
        sides.trace_id,
        sides.sentence_index,
        sides.is_before,
        sides.is_before and _means_other(sides.cosines[rollout.sample_index + 1]) as is_different,
        is_different and _means_other(sides.closest_cosines[rollout.sample_index + 1]) as is_absent,
        rollout.success,
        case when rollout.success is not true then
            coalesce(rollout.canonical_answer, rollout.answer)
        end as wrong_answer
    from sides
    inner join stored.rollouts as rollout
        on rollout.run_id = sides.run_id
        and rollout.question_index = sides.question_index
        and rollout.prefix_id = sides.prefix_id
        and rollout.purpose = sides.purpose
        and rollout.sample_index < sides.samples
    where rollout.answer is not null or sides.is_own_grader
),
by_answer as (
    select
        run_id,
        trace_id,
        sentence_index,
        success,
        count(*) filter (is_before) as n_before,
        count(*) filter (not is_before) as n_after,
        count(*) filter (is_different) as n_different,
        count(*) filter (is_absent) as n_absent
    from answered
    group by run_id, trace_id, sentence_index, success, wrong_answer
),
by_sentence as (
    select
        run_id,
        trace_id,
        sentence_index,
        sum(n_before)::integer as answered_before,
        sum(n_after)::integer as answered_after,
        sum(n_different)::integer as answered_different,
        sum(n_before * success::integer) / nullif(sum(n_before), 0) as accuracy_before,
        sum(n_after * success::integer) / nullif(sum(n_after), 0) as accuracy_after,
        sum(n_different * success::integer) / nullif(sum(n_different), 0) as accuracy_different,
        sum(n_absent)::integer as answered_absent,
        sum(n_absent * success::integer) / nullif(sum(n_absent), 0) as accuracy_absent,
        list({
            'before': n_before,
            'after': n_after,
            'different': n_different,
            'absent': n_absent,
            'similar': n_after + n_before - n_different
        } order by success, n_before, n_after, n_different, n_absent) as counts
    from by_answer
    group by run_id, trace_id, sentence_index
),
by_side as (
    select
        * exclude (counts),
        list_transform(counts, lambda c: c['before']) as counts_before,
        list_transform(counts, lambda c: c['after']) as counts_after,
        list_transform(counts, lambda c: c['different']) as counts_different,
        list_transform(counts, lambda c: c['similar']) as counts_similar,
        if(answered_absent >= 10, list_transform(counts, lambda c: c['absent']), null) as counts_absent
    from by_sentence
),
measured as (
    select
        *,
        list_filter(
            list_zip(cosines, closest_cosines), lambda pair: _means_other(pair[1])
        ) as replaced,
        len(list_filter(replaced, lambda pair: _means_other(pair[2]))) as stayed_away,
        closest_cosines is not null and len(replaced) >= 10 as has_enough
    from stored.sentences
    where samples is not null
)
select
    run_id,
    sentences.run_status,
    trace_id,
    sentence_index,
    sentences.label,
    sentences.event_id,
    _smoothed_kl(by_side.counts_before, by_side.counts_after) as smoothed_resampling_kl,
    _smoothed_kl(by_side.counts_different, by_side.counts_similar) as smoothed_counterfactual_kl,
    measured.samples,
    coalesce(by_side.answered_before, 0) as answered_before,
    coalesce(by_side.answered_after, 0) as answered_after,
    case when measured.cosines is not null then
        coalesce(by_side.answered_different, 0)
    end as answered_different,
    by_side.accuracy_before,
    by_side.accuracy_after,
    by_side.accuracy_after - by_side.accuracy_before as resampling_importance_accuracy,
    _answer_kl(by_side.counts_before, by_side.counts_after) as resampling_importance_kl,
    by_side.accuracy_different - by_side.accuracy_after as counterfactual_importance_accuracy,
    _answer_kl(by_side.counts_different, by_side.counts_similar) as counterfactual_importance_kl,
    len(list_filter(measured.cosines, lambda cosine: _means_other(cosine)))
    / measured.samples as different_trajectories_fraction,
    1 - len(list_distinct(measured.resampled)) / measured.samples as overdeterminedness,
    case when measured.closest_cosines is not null then
        coalesce(by_side.answered_absent, 0)
    end as answered_absent,
    case when by_side.answered_absent >= 10 then
        by_side.accuracy_absent - by_side.accuracy_after
    end as counterfactual_pp_accuracy,
    _answer_kl(by_side.counts_absent, by_side.counts_after) as counterfactual_pp_kl,
    _smoothed_kl(by_side.counts_absent, by_side.counts_after) as smoothed_counterfactual_pp_kl,
    if(measured.has_enough, 1 - measured.stayed_away / len(measured.replaced), null) as return_share,
    1 / nullif(1 - return_share, 0) as resilience
from measured
inner join sentences using (run_id, trace_id, sentence_index)
left join by_side using (run_id, trace_id, sentence_index);
