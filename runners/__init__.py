"""Models to events. This is the only code that imports torch, and this file does not."""

import os

# OpenMP's threads spin while they wait for each other, which starves them all on a busy machine.
# This takes effect if it comes before torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
