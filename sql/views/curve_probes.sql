-- One row per run of `pts probe` and layer: the share of the success curves' variance that each
-- predictor explains on held-out questions, which count alike. The control has the position and the
-- question's baseline, and the probe those and the layer's state. is_shown says that it beats the control.
create or replace view curve_probes as
with explained as (
    select
        run_id,
        layer,
        count(*) as questions,
        1 - fsum(of_position) / nullif(fsum(of_mean), 0) as r2_position,
        1 - fsum(of_baseline) / nullif(fsum(of_mean), 0) as r2_baseline,
        1 - fsum(of_control) / nullif(fsum(of_mean), 0) as r2_control,
        1 - fsum(of_states) / nullif(fsum(of_mean), 0) as r2_states,
        1 - fsum(of_probe) / nullif(fsum(of_mean), 0) as r2_probe
    from stored.probe_errors
    group by run_id, layer
)
select explained.run_id, tests.run_status, explained.* exclude (run_id), tests.p_value, tests.is_shown
from explained
inner join lens_tests as tests using (run_id, layer)
where tests.test = 'curve_probe';
