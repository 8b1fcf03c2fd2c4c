"""Runs the benchmarks. Each prints its figures beside a baseline from the same run."""

import importlib
import os
import platform
import sys

BENCHMARKS = (
    *("importing", "loop_views", "sampler", "search_curves", "search_chains", "search_real"),
    *("probe", "linking", "lenses", "store", "killing", "studies", "workers", "reporting"),
    *("verdicts", "search_speed", "servers", "thinking", "given_traces", "dry_runs"),
    *("real_curves", "uniform_grid", "served_curves", "long_traces", "real_spans", "sampler_cuda"),
    *("step_labels", "experiments", "planted_states", "real_steering", "long_attention"),
    "many_runs",
)

print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
missed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}", flush=True)
    targets = importlib.import_module(f"tests.benchmarks.{name}").measure()
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED'}: {target}")
        missed += [] if is_met else [target]
sys.exit(1 if missed else 0)
