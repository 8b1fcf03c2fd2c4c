-- One row per run of `pts probe`, trace, tracked token, layer and position: the lens's probability of
-- that token and its rank, once so many tokens are generated. role is 'gold', 'own' or 'chosen'.
-- rival_prob is the highest of the question's other answers. It is_held if it is in the top 10 and
-- three times that, before the trace writes its answer, and is not the current or the next token.
create or replace view tracks as
with points as (
    select
        track.* exclude (positions, probs, ranks, rival_probs),
        traces.prompt_length,
        unnest(track.positions) as position,
        unnest(track.probs) as readout_score,
        unnest(track.ranks) as rank,
        unnest(track.rival_probs) as rival_prob,
        unnest(list_transform(
            track.positions, lambda p: list_contains(traces.token_ids[p + 1:p + 2], track.token_id)
        )) as is_written
    from stored.tracks as track
    inner join stored.read_traces as traces
        on traces.reader_id = track.run_id and traces.trace_id = track.trace_id
)
select
    points.run_id,
    runs.status as run_status,
    points.trace_id,
    points.role,
    points.text,
    points.label,
    points.token_id,
    points.layer,
    points.position,
    points.position + 1 - points.prompt_length as generated_tokens,
    points.readout_score,
    points.rank,
    points.rival_prob,
    points.rank <= 10 and points.readout_score > 3 * points.rival_prob
    and points.position + 1 < points.written_at and not points.is_written as is_held,
    points.written_at - points.prompt_length as written_after
from points
left join runs on runs.run_id = points.run_id;
