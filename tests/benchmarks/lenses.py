"""A Jacobian lens fitted on GSM8K against the logit lens: which foresees what SmolLM2 writes?

A hit is a position whose strongest kept token is written 2 to 8 tokens later. Frequent tokens hit
by luck, so each readout is also scored on every other position of its own trace.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np

import pts
from pts.cli import main
from tests.conftest import OUTSIDE_DATA

CALIBRATION = OUTSIDE_DATA / "gsm8k" / "test_first500.jsonl"
FIT = ["--calibration-file", CALIBRATION, "--text-key", "answer", "--seq-len", 64]
RUN = ["--granularity", "latent", "--dataset", "pts/starter", "--max-generations", 3]
RUN += ["--keep", "strongest"]
RUN += ["--max-new-tokens", 96, "--probe-stride", 1, "--min-score", 0, "--keep-per-position", 1]
HITS = """
    with windows as (
        select trace_id, question_index, position, token_ids[position + 3:position + 9] as later
        from traces, range(prompt_length, len(token_ids) - 8) as _(position)
    )
    select
        readout_method, layer, windows.question_index,
        avg(list_contains(windows.later, token_id)::integer)
            filter (windows.position = latents.position) as hits,
        avg(list_contains(windows.later, token_id)::integer)
            filter (windows.position != latents.position) as luck
    from latent_metatokens as latents
    inner join windows using (trace_id)
    semi join windows as own on (own.trace_id, own.position) = (latents.trace_id, latents.position)
    group by all order by all"""


def pts_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        main([*map(str, arguments), "--log-level", "warning"])


def compare(warehouse):
    found = pts.connect(warehouse).sql(HITS).fetchnumpy()
    chance = np.random.default_rng(0)
    for layer in np.unique(found["layer"]):
        gains, cells = [], []
        for method in ("logit_lens", "jlens"):
            own = (found["layer"] == layer) & (found["readout_method"] == method)
            hits, luck = found["hits"][own], found["luck"][own]
            gains.append(hits - luck)
            cells.append(f"{method} {hits.mean():.1%} (luck {luck.mean():.1%})")
        gaps = gains[1] - gains[0]
        low, high = np.quantile(chance.choice(gaps, (2000, len(gaps))).mean(1), [0.025, 0.975])
        print(
            f"layer {layer}: {', '.join(cells)}; net of luck, jlens leads by "
            f"{gaps.mean():+.1%} [{low:+.1%}, {high:+.1%}] over {len(gaps)} questions"
        )


def measure():
    if not CALIBRATION.exists():
        print("skipped: the GSM8K sample is not beside this checkout")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        lens, warehouse, started = Path(folder) / "lens", Path(folder) / "w", time.perf_counter()
        pts_command("fit-jlens", *FIT, "--output-path", lens)
        print(f"the fit took {time.perf_counter() - started:.0f} s")
        for flags in ([], ["--readout-method", "jlens", "--jlens-path", lens]):
            pts_command("run", *RUN, *flags, "--warehouse", warehouse)
        compare(warehouse)
    return {}
