"""What runs: one module for each kind of run, under the name that `runs.kind` gives it."""
