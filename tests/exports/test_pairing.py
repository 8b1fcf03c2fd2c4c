"""The error rate, power and bias of a preference pair, on tokens whose rates are known."""

import math
from contextlib import suppress

import numpy as np
import pytest

from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.pairs import NoPartnerError, Pairing
from tests.simulation import finished


def measuring(successes):
    def measure(tokens, stage):
        yield from ()
        return [Estimate(int(successes(token, stage)), 50) for token in tokens]

    return measure


def pairs_of(rates, *, trials=1000, pivot_helps=True):
    """Token 0 is the pivot. Return each confirmed partner, with the reported gap."""
    rng, found = np.random.default_rng(0), []
    pairing = Pairing(
        measure=measuring(lambda token, stage: rng.binomial(50, rates[token])),
        pivot=0,
        pivot_helps=pivot_helps,
        min_gap=0.1,
    )
    for _ in range(trials):
        try:
            partner = finished(pairing.choose(range(1, len(rates))))
            other, own = finished(pairing.confirmed_rates(partner))
            found.append((partner, abs(own - other)))
        except NoPartnerError:
            continue
    return found


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_where_no_token_matters_few_pivots_get_a_pair(rate):
    assert len(pairs_of([rate] * 11, pivot_helps=rate == 0.5)) <= 50


def test_the_confirmation_holds_its_rate_whatever_chose_the_partner():
    """Here the choosing always sees a gap that is not there."""
    rng, confirmed = np.random.default_rng(0), 0

    @measuring
    def measure(token, stage):
        return rng.binomial(50, 0.5) if stage.startswith("confirm") else 50 * (token == 0)

    pairing = Pairing(measure=measure, pivot=0, pivot_helps=True, min_gap=0)
    for _ in range(2000):
        with suppress(NoPartnerError):
            confirmed += bool(finished(pairing.confirmed_rates(finished(pairing.choose([1])))))
    assert 0.02 < confirmed / 2000 <= 0.05


def test_the_one_partner_among_ten_candidates_is_found():
    found = pairs_of([0.7] * 10 + [0.3], trials=300)
    assert sum(partner == 10 for partner, _ in found) >= 0.9 * 300


def test_a_small_gap_is_not_reported_high():
    gaps = [gap for _, gap in pairs_of([0.6] + [0.4] * 10)]
    assert len(gaps) > 750 and np.mean(gaps) == pytest.approx(0.2, abs=0.012)


def test_the_p_value_is_fishers():
    def p_value(before, after):
        return Effect(0, 1, Estimate(*before), Estimate(*after)).p_value()

    assert p_value((1, 4), (3, 4)) == pytest.approx(17 / 70)
    assert p_value((0, 3), (5, 5)) == pytest.approx(1 / math.comb(8, 3))
    assert [p_value((9, 9), (0, 4)), p_value((0, 9), (0, 9))] == pytest.approx([1, 1])
