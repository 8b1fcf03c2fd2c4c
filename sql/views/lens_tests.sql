-- One row per run of `pts probe`, test, layer and any token. 'own_answer' asks whether the lens favours
-- the answer that a trace will give, 'contrast' whether it reads a token more in right traces than in
-- wrong ones, and 'curve_probe' whether states predict the curve. p_value allows for all the layers and
-- tokens of its test, so where nothing is there, some row of a test is_shown 5% of the time.
create or replace view lens_tests as
select
    test.run_id,
    runs.status as run_status,
    test.test,
    test.layer,
    test.label,
    nullif(test.token_id, -1) as token_id,
    test.questions,
    test.traces,
    test.effect,
    test.p_value,
    reaches(0.05, test.p_value) as is_shown
from stored.lens_tests as test
left join runs on runs.run_id = test.run_id;
