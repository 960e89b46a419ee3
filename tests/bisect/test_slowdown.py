"""Which row a bisection follows, and when a few pairs are enough."""

import random

import pytest

from regressgate.bisect.run import slowdowns
from regressgate.compare.designs import PairedDesign
from regressgate.compare.judge import judge
from regressgate.model.sample import Evidence
from regressgate.model.work import OpWork, Work
from regressgate.model.workload import Rules
from tests.compare.synthetic import sample_of

USUAL = {"mm": (4e6, 2), "gelu": (1e6, 2)}


def side(seed, pairs=12, peak=1e8, **changed):
    """An op is its time and its calls."""
    rng, ops = random.Random(seed), USUAL | changed
    samples = []
    for _ in range(pairs):
        times = {("cpu", name): (time * rng.gauss(1, 0.01),) for name, (time, _) in ops.items()}
        samples.append(sample_of((sum(time for (time,) in times.values()),), times, peak=int(peak)))
    work = Work(tuple(OpWork(name, calls=calls) for name, (_, calls) in ops.items()))
    return Evidence(tuple(samples), work)


def followed(**slow):
    good, bad = side(0), side(1, **slow)
    return slowdowns(judge(Rules(), good, bad, PairedDesign(good.samples, bad.samples)), good, bad)[0]


@pytest.mark.parametrize(
    ("slow", "row"),
    [
        ({"gelu": (1.15e6, 2)}, ("gelu", "time")),
        ({"gelu": (1e6, 3)}, ("gelu", "calls")),
        ({"clone": (2e5, 1)}, ("clone", "calls")),
        ({"peak": 2e8}, ("peak memory", "memory")),
    ],
)
def test_three_pairs_tell_a_commit_with_the_slowdown_from_one_without(slow, row):
    slowdown = followed(**slow)
    assert (slowdown.finding.name, slowdown.finding.metric.reported_as) == row
    same, slower = (slowdown.between(side(2, 3), side(3, 3, **changed)) for changed in ({}, slow))
    assert same.mean < slowdown.size / 2 < slower.mean
    assert [slowdown.is_placed(estimate, 3, careful=False) for estimate in (same, slower)] == [True, True]


def test_a_commit_halfway_is_not_placed_and_a_time_is_not_confirmed_by_three_pairs():
    slowdown = followed(gelu=(1.15e6, 2))
    assert not slowdown.is_placed(
        slowdown.between(side(2, 3), side(3, 3, gelu=(1.07e6, 2))), 3, careful=False
    )
    answers = [
        slowdown.is_shown(slowdown.between(side(2, pairs), side(3, pairs, gelu=(time, 2))), pairs, 1 / 3)
        for pairs, time in ((3, 1.15e6), (6, 1.15e6), (6, 1e6))
    ]
    assert answers == [None, True, False]


def test_an_op_that_grew_from_nothing_is_confirmed_by_its_counts():
    row = followed(clone=(2e5, 1)).finding_between(side(2, 2), side(3, 2, clone=(2e5, 1)))
    assert (row.base, row.head, row.change) == (0, 1, None)
