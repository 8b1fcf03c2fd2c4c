"""The rules that keep probability deltas, lens probabilities and cosines apart."""

from pts.errors import PtsError

TOLERANCE = 1e-9
"""Slack at a threshold: 0.6 - 0.4 is just under 0.2 in floats. `reaches.sql` has the same."""

NO_MIN_SCORE = (
    "there is no min_score, because a probability delta and a lens readout are different "
    "scales; use min_prob_delta for tokens and sentences, and min_readout_score for latent events"
)


def reaches(value: float | None, threshold: float) -> bool:
    return value is not None and value >= threshold - TOLERANCE


def is_cosine(readout_method: str | None) -> bool:
    return readout_method is not None and readout_method.endswith("cosine")


def is_a_readout(score: float | None, method: str | None) -> bool:
    # Float32 arithmetic can put a softmax or a cosine a hair past 1.
    return score is not None and -is_cosine(method) - 1e-6 <= score <= 1 + 1e-6


class MixedScalesError(PtsError):
    def __init__(self) -> None:
        super().__init__(
            "these latent events mix cosine and probability readouts, which cannot be ranked or "
            "thresholded together; select one first, as in filter(readout_method='jlens')"
        )


STANDS_OUT = 5
"""The `readout_surprise` from which a readout is a headline. `_stands_out.sql` has the same."""
