"""A guess at the tokens that a question's search will sample, from its traces and its baseline.

The constants are rough means over Markov chains and SmolLM2's answers to the starter questions.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from pts.runners.rollouts import Draw
from pts.runners.search.estimates import can_move
from pts.runners.search.sentences import sentence_spans
from pts.runners.search.tree import sentence_steps, token_steps
from pts.runners.settings import RunSettings
from pts.schema.records import Trace

_ROLLOUTS_FOR_A_HALVING = 35
_SHARE_OF_THE_LENGTH = 0.6
"""A rollout starts somewhere along the trace, and more often early."""
_FORCED_TOKENS = 10


def expected_tokens(
    traces: Sequence[Trace], baseline: Sequence[Draw], settings: RunSettings
) -> float:
    rate = fmean(bool(draw.success) for draw in baseline)
    usual, total = fmean(len(draw.token_ids) for draw in baseline), 0.0
    batches = 2 * settings.num_samples
    for trace in {trace.generated_ids: trace for trace in traces}.values():
        # The further the curve has to go, the more there is to find.
        way = 0.3 + 1.4 * abs((0.5 if trace.success is None else trace.success) - rate)
        rollouts, sentences = 0.0, len(sentence_spans(trace))
        for scale in settings.effect_scales:
            steps = token_steps(trace) if scale == "token" else sentence_steps(trace)
            halvings = math.log2(1 + sum(can_move(s.prob, settings.prob_threshold) for s in steps))
            rollouts += way * (batches + _ROLLOUTS_FOR_A_HALVING * halvings) * bool(halvings)
        rollouts = min(rollouts, settings.rollouts_per_trace)
        if "sentence" in settings.scales and (settings.measure_sentences, settings.search) != (
            "anchors",
            "adaptive",
        ):
            rollouts += sentences * settings.num_samples
        total += rollouts * _SHARE_OF_THE_LENGTH * (usual + len(trace.generated_ids)) / 2
        total += settings.forced_curve * sentences * settings.num_samples * _FORCED_TOKENS
    return total
