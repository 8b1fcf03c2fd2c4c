-- One row per run of `pts attention`, measure of attention and measure of resampled importance: their
-- rank correlation within a trace of six or more such sentences, averaged within each question and then
-- over the questions. Long or early sentences score higher on both for that alone, so agreement holds
-- a sentence's length and place fixed, and has a 95% interval. raw_spearman does not.
create or replace view attention_agreement as
with paired as (
    select
        sentences.run_id,
        sentences.run_status,
        sentences.trace_id,
        sentences.tokens,
        sentences.sentence_index,
        attention.name as attention,
        attention.size as x,
        importance.name as importance,
        importance.size as y
    from sentence_attention as sentences,
        (values ('receiver_score', receiver_score), ('suppression', suppression)) as attention (name, size),
        (values ('curve_move', curve_move), ('smoothed_resampling_kl', smoothed_resampling_kl))
            as importance (name, size)
    where x is not null and y is not null
),
ranked as (
    select
        run_id,
        run_status,
        trace_id,
        attention,
        importance,
        rank() over (own order by x) - rank() over (own order by x desc) as x,
        rank() over (own order by y) - rank() over (own order by y desc) as y,
        rank() over (own order by tokens) - rank() over (own order by tokens desc) as size,
        rank() over (own order by sentence_index) as place
    from paired
    window own as (partition by run_id, trace_id, attention, importance)
),
correlations as (
    select
        run_id,
        run_status,
        trace_id,
        attention,
        importance,
        corr(x, y) as xy,
        _partial(corr(x, y), corr(x, size), corr(y, size)) as xy_held,
        _partial(corr(x, place), corr(x, size), corr(place, size)) as x_place,
        _partial(corr(y, place), corr(y, size), corr(place, size)) as y_place
    from ranked
    group by run_id, run_status, trace_id, attention, importance
    having count(*) >= 6
),
by_question as (
    select
        correlations.run_id,
        correlations.run_status,
        correlations.attention,
        correlations.importance,
        traces.question_index,
        count(*) as traces,
        favg(xy) as raw,
        favg(_partial(xy_held, x_place, y_place)) as own
    from correlations
    inner join stored.traces as traces using (trace_id)
    where isfinite(_partial(xy_held, x_place, y_place))
    group by all
)
select
    run_id,
    run_status,
    attention,
    importance,
    count(*) as questions,
    sum(traces)::integer as traces,
    favg(own) as agreement,
    agreement - _half_width(stddev_samp(own), questions) as agreement_low,
    agreement + _half_width(stddev_samp(own), questions) as agreement_high,
    favg(raw) as raw_spearman
from by_question
group by run_id, run_status, attention, importance;
