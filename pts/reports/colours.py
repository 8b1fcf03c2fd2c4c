"""One colour scale for each scale of measurement, as values and the colours at them.

Orange against blue, and purple against green, stay apart in the common kinds of colour blindness.
A sign is also always written out. The ends are fixed, so a colour means the same in every figure.
"""

from typing import Any

import numpy as np

ORANGE, BLUE, PURPLE, GREEN, GREY = "#d95f02", "#2171b5", "#762a83", "#1b7837", "#6b7280"

ANSWERS = ["#1f2937", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#9ca3af", "#e69f00", "#56b4e9"]

SCALES: dict[str, dict[str, Any]] = {
    "pivotal_token": {
        "domain": [-1, -0.4, 0, 0.4, 1],
        "range": ["#ea7420", "#fbb36d", "#f7f7f7", "#96c4ec", "#4592d8"],
    },
    "thought_anchor": {
        "domain": [-1, -0.4, 0, 0.4, 1],
        "range": ["#40004b", "#9061a8", "#e8e8e8", "#4aa056", "#00441b"],
    },
    "decisive_span": {
        "domain": [-1, -0.4, 0, 0.4, 1],
        "range": ["#f29a5c", "#fdd3ab", "#f7f7f7", "#c3ddf5", "#7fb5e6"],
    },
    "answer_fork": {
        "domain": [-1, -0.4, 0, 0.4, 1],
        "range": ["#aaa3c9", "#d8d4e8", "#f7f7f7", "#f6e39b", "#e8c33f"],
    },
    "readout_score": {"domain": [0, 0.5, 1], "range": ["#f1f8f7", "#6fc3b8", "#01524a"]},
    "readout_cosine": {
        "domain": [-1, 0, 0.5, 1],
        "range": ["#878787", "#fdf4f9", "#e68fbf", "#8e0152"],
    },
}


def colour_at(scale: str, value: float) -> str:
    channels = zip(*(bytes.fromhex(stop[1:]) for stop in SCALES[scale]["range"]), strict=True)
    return "#" + bytes(round(np.interp(value, SCALES[scale]["domain"], c)) for c in channels).hex()
