-- One row per run of `pts attention`, measure of attention and measure of resampled importance: their
-- Spearman correlation within a trace of four or more such sentences, averaged within each question and
-- then over the questions, with a 95% interval. 'earliness' is the order of the sentences, as a control.
create or replace view attention_agreement as
with paired as (
    select
        sentences.run_id,
        sentences.run_status,
        sentences.trace_id,
        attention.name as attention,
        attention.size as x,
        importance.name as importance,
        importance.size as y
    from sentence_attention as sentences,
        (values ('receiver_score', receiver_score), ('suppression', suppression), ('earliness', -sentence_index))
            as attention (name, size),
        (values ('curve_move', curve_move), ('smoothed_resampling_kl', smoothed_resampling_kl))
            as importance (name, size)
    where x is not null and y is not null
),
ranked as (
    select
        * exclude (x, y),
        rank() over (own order by x) - rank() over (own order by x desc) as x_rank,
        rank() over (own order by y) - rank() over (own order by y desc) as y_rank
    from paired
    window own as (partition by run_id, trace_id, attention, importance)
),
by_trace as (
    select run_id, run_status, trace_id, attention, importance, corr(x_rank, y_rank) as spearman
    from ranked
    group by all
    having count(*) >= 4 and isfinite(spearman)
),
by_question as (
    select
        by_trace.run_id,
        by_trace.run_status,
        by_trace.attention,
        by_trace.importance,
        traces.question_index,
        count(*) as traces,
        favg(by_trace.spearman) as own
    from by_trace
    inner join stored.traces as traces using (trace_id)
    group by all
)
select
    run_id,
    run_status,
    attention,
    importance,
    count(*) as questions,
    sum(traces)::integer as traces,
    favg(own) as spearman,
    spearman - _half_width(stddev_samp(own), questions) as spearman_low,
    spearman + _half_width(stddev_samp(own), questions) as spearman_high
from by_question
group by run_id, run_status, attention, importance;
