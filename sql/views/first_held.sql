-- One row per run of `pts probe`, trace and answer ('gold' or 'own'), in generated tokens: when the lens
-- first holds it, when its measured chance reaches 0.5 for good, and when the trace writes its own. Only
-- layers that pass the 'own_answer' test count, since any token is held somewhere by chance.
create or replace view first_held as
with held as (
    select
        tracks.run_id,
        tracks.run_status,
        tracks.trace_id,
        tracks.role,
        tracks.text,
        tracks.written_after,
        min((tracks.generated_tokens, tracks.layer)) filter (tracks.is_held and tests.is_shown) as first
    from tracks
    left join lens_tests as tests
        on (tests.run_id, tests.layer) = (tracks.run_id, tracks.layer) and tests.test = 'own_answer'
    where tracks.role <> 'chosen'
    group by all
)
select
    held.* exclude (first, written_after),
    held.first[1] as held_after,
    held.first[2] as layer,
    if(
        curves.probs[-1] >= 0.5,
        coalesce(len(curves.probs) + 1 - list_position(list_reverse(list_transform(curves.probs, lambda p: p < 0.5)), true), 0),
        null
    ) as likely_after,
    held.written_after
from held
left join _tracked_curves() as curves using (run_id, trace_id, role);
