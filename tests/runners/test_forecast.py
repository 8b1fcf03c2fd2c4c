from collections import Counter

import pytest

from pts.runners.forecast import Forecast


def test_the_tokens_left_follow_the_guesses_and_not_the_count_of_questions():
    assert Forecast(4).tokens_left is None
    spent, guesses = Counter({0: 700, 1: 700, 2: 700, 3: 1000}), dict.fromkeys(range(4), 1000.0)
    assert Forecast(4, spent, guesses, ended={3}).tokens_left == pytest.approx(900)
    assert Forecast(6, spent, guesses, ended={3}).tokens_left == pytest.approx(2900)
    assert Forecast(4, spent, guesses, ended={0, 1, 2, 3}).tokens_left == 0


def test_ended_questions_correct_the_guesses_and_an_overrun_is_not_nearly_done():
    guesses = dict.fromkeys(range(3), 100.0)
    assert Forecast(3, Counter({0: 300, 1: 300}), guesses, {0, 1}).tokens_left == pytest.approx(200)
    assert Forecast(1, Counter({0: 1000}), {0: 100.0}).tokens_left == pytest.approx(200)
