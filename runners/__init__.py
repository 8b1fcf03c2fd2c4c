"""Models to events. This is the only code that imports torch, and this file does not."""

import os

# OpenMP's threads spin while they wait for each other, which starves them all on a busy machine.
# With no spin at all, an idle one is slower. This takes effect if it comes before torch's import.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
