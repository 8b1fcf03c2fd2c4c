"""The tests of `pts probe` on traces of the planted model, with its exact curves and no search."""

from dataclasses import replace

import numpy as np

from pts.runners.backend import Prefix, Request
from pts.runners.backends.local.sampler import LocalSampler
from pts.runners.job_settings import ProbeSettings
from pts.runners.lens import contrast, curve_probe
from pts.runners.lens.readout import Lens
from pts.runners.lens.tracking import Tracker
from pts.runners.models.text import decode_with_offsets
from pts.runners.searched import Searched, distinct
from pts.runners.settings import SamplingSettings
from pts.schema.records import SuccessCurve
from tests import simulation, toys

SAMPLING = SamplingSettings(temperature=1, top_k=2, top_p=1, max_new_tokens=16)


def searched(model, ids, rng, is_planted):
    """A curve has noise, as a fitted one does. Unplanted, it also wanders, apart from any word."""
    text, offsets = decode_with_offsets(model.tokenizer, (0, *ids), start=1)
    words = text.split()
    trace = replace(
        simulation.trace_of((), text=text, offsets=offsets, success=words[-2] == "8"),
        token_ids=(0, *ids),
        prompt_length=1,
        answer=words[-2],
        finish_reason="stop",
    )
    level = 0.9 if "carry" in words else 0.1
    probs = np.where(np.arange(len(words)) < 4, 0.5, level if is_planted else rng.uniform(0.2, 0.8))
    probs = tuple(probs + rng.normal(0, 0.03, len(words)))
    return Searched(
        trace,
        SuccessCurve(
            run_id="r", trace_id="t", probs=probs, lows=(), highs=(), samples=(), successes=()
        ),
    )


def layers_shown(seed, is_planted, questions=10, traces=6):
    """Return the layers at which each test shows at least half of its largest effect."""
    model, rng = toys.planted_model(seed, is_planted=is_planted), np.random.default_rng(seed)
    seeds = rng.integers(2**62, size=questions * traces).tolist()
    written = LocalSampler(model).sample([Request((0,), Prefix(), own, SAMPLING) for own in seeds])
    tracker, readings = Tracker(model, Lens(model, ProbeSettings(), most_layers=8), (), 32), []
    for first in range(0, len(written), traces):
        own = distinct(
            searched(model, c.token_ids, rng, is_planted) for c in written[first : first + traces]
        )
        readings.append([r for r, _ in tracker.read(own, "8", run_id="r", question_index=0)])
    errors = curve_probe.held_out_errors(readings, rng)
    shown = {}
    for test, results in {
        "own_answer": contrast.own_answers(readings, rng),
        "contrast": contrast.right_against_wrong(readings, rng),
        "curve_probe": curve_probe.beats_the_control(errors, 0, rng),
    }.items():
        own = [result for result in results if result.p_value <= 0.05]
        largest = max((abs(result.effect) for result in own), default=0)
        shown[test] = {result.layer_index for result in own if abs(result.effect) >= largest / 2}
    return shown
