"""What samples: one module for each value of `--backend`."""
