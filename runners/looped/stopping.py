"""The policies by which a run really stops. `replay_stops.sql` replays the same rules."""

import math
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pts.errors import PtsError
from pts.ingest.json_file import read_object
from pts.runners.looped.scoring import Observation
from pts.runners.looped.settings import SweepSettings
from pts.runners.models.weights import read_tensors
from pts.schema.scales import reaches

_FEATURES = 5
_LONGEST_RUN = 4


def read_head(name: str) -> list[float]:
    """Return a learned policy's five weights and then its bias, from a saved linear layer."""
    path = Path(name)
    saved: Any = read_object(path) if path.suffix.lower() == ".json" else read_tensors(path)
    is_named = isinstance(saved, dict)
    parts = {str(k).rpartition(".")[2]: v for k, v in saved.items()} if is_named else {}
    try:
        weight, bias = (np.array(_listed(parts[key]), float).ravel() for key in ("weight", "bias"))
        values = [*weight.tolist(), *bias.tolist()]
        if (len(saved), len(weight), len(bias)) == (2, _FEATURES, 1) and np.isfinite(values).all():
            return values
    except (KeyError, TypeError, ValueError):
        pass
    raise PtsError(
        f"{name} is no stopping head: it must hold a weight of {_FEATURES} numbers, "
        "a bias of one, and nothing else"
    )


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def policy_fires(
    seen: Sequence[Observation], depth: int, settings: SweepSettings, head: Sequence[float]
) -> bool:
    """Say whether one example stops now."""
    now = {name: values[0] for name, values in seen[-1].columns.items()}
    threshold = settings.stop_threshold or 0.0
    if settings.stop_policy == "stop_head":
        if "stop_probability" not in now:
            raise PtsError("this model has no stop head for this task; choose another policy")
        return reaches(now["stop_probability"], threshold)
    if len(seen) < depth:
        return False
    margin, entropy = now["predicted_margin"] or 0.0, now["answer_entropy"] or 0.0
    repeats = len(list(takewhile(lambda loop: loop.choice == seen[-1].choice, reversed(seen))))
    if settings.stop_policy == "stability":
        return repeats >= settings.stop_k
    if settings.stop_policy == "margin":
        return reaches(margin, threshold)
    if settings.stop_policy == "entropy":
        return reaches(threshold, entropy)
    if settings.stop_policy == "learned":
        budget, run = settings.loops or 1, min(repeats, _LONGEST_RUN) / _LONGEST_RUN
        features = (len(seen) / budget, depth / budget, margin, entropy, run, 1)
        logit = sum(weight * value for weight, value in zip(head, features, strict=True))
        return reaches((1 + math.tanh(logit / 2)) / 2, threshold)
    return True
