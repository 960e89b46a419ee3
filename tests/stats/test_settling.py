import math
import random

import pytest

from regressgate.stats.settling import steps_to_settle

LEAST = math.log(1.3)


def run(cost, seed=0, noise=0.05):
    rng = random.Random(seed)
    return [math.log(cost(call)) + rng.gauss(0, noise) for call in range(100)]


@pytest.mark.parametrize(
    ("cost", "fewest", "most"),
    [
        (lambda call: 8 if call < 60 else 2, 60, 64),
        (lambda call: 2 if call < 30 else 4, 30, 34),
        (lambda call: 9 if call < 10 else 5 if call < 45 else 2, 45, 49),
        (lambda call: 2 + 20 * 0.9**call, 25, 60),
    ],
    ids=["settles late", "slows", "two steps", "decays"],
)
def test_the_last_level_starts_after_every_shift(cost, fewest, most):
    assert fewest <= steps_to_settle(run(cost), LEAST) <= most


@pytest.mark.parametrize("every", [4, 10, 25, 1000])
def test_stalls_and_noise_are_no_shift(every):
    runs = (run(lambda call: 30 if call % every == 2 else 3, seed, noise=0.1) for seed in range(10))
    assert {steps_to_settle(logs, LEAST) for logs in runs} == {0}


def test_a_short_run_is_taken_as_it_is():
    assert steps_to_settle([5, 5, 0, 0, 0], LEAST) == 0
