"""Metrics that the package has never heard of, judged by what their declarations say."""

import functools
from dataclasses import replace

import pytest

from regressgate.model.metric import Metric
from regressgate.model.workload import OpRule, Rules
from tests.compare import exact, synthetic
from tests.compare.synthetic import Code, blamed

RATE = Metric("tokens/s", "tokens/s", category="time", better="higher")
LOSS = Metric("loss", "nats")
SCORE = Metric("accuracy", "", better="higher", exact=True, threshold=0.01)


@pytest.fixture(params=["paired", "stored"])
def gate(request):
    def run(metric, base, head, rules=None, **changes):
        sides = (
            Code(figures={metric: base}),
            Code(figures={metric: head} if head is not None else {}, **changes),
        )
        found = getattr(synthetic, request.param)(*sides, rules)
        return found, found.figures[-1]

    return run


@pytest.mark.parametrize("scale", [1e-6, 0.01, 1, 1e6])
@pytest.mark.parametrize(
    ("metric", "factor", "verdict"),
    [
        *(
            (RATE, factor, verdict)
            for factor, verdict in ((0.7, "regressed"), (1, "pass"), (1.4, "improved"))
        ),
        *(
            (LOSS, factor, verdict)
            for factor, verdict in ((1.4, "regressed"), (1, "pass"), (0.7, "improved"))
        ),
    ],
)
def test_the_declared_direction_decides_at_any_scale(gate, metric, factor, verdict, scale):
    found, row = gate(metric, scale, scale * factor)
    assert (row.name, row.better, row.verdict) == (metric.name, metric.better, verdict)
    assert row.change == pytest.approx(factor - 1, abs=0.04)
    assert blamed(found) == ({metric.name} if verdict == "regressed" else set())


def test_a_rate_that_fell_with_the_machine_passes_and_a_loss_that_rose_with_it_does_not(gate):
    assert gate(RATE, 50, 50, machine=1.4)[0].verdict == "pass"
    assert gate(LOSS, 50, 70, machine=1.4)[0].verdict == "regressed"


@pytest.mark.parametrize(("head", "verdict"), [(0.893, "pass"), (0.89, "regressed"), (0.99, "pass")])
def test_an_exact_figure_is_held_against_its_own_threshold(gate, head, verdict):
    found, row = gate(SCORE, 0.9, head)
    assert (found.verdict, row.threshold, row.interval) == (verdict, 0.01, None)


def test_the_workload_may_set_the_threshold_or_ignore_the_figure(gate):
    for rule in (OpRule(threshold=0.5), OpRule(ignore=True)):
        found, _ = gate(RATE, 50, 35, Rules(ops={RATE.name: rule}))
        assert (found.verdict, found.notes) == ("pass", ())


@pytest.mark.parametrize(("smallest", "verdict"), [(0.1, "regressed"), (0.8, "pass")])
def test_a_change_under_the_smallest_that_matters_passes(gate, smallest, verdict):
    assert gate(replace(LOSS, smallest=smallest), 1, 1.5)[0].verdict == verdict


@pytest.mark.parametrize("metric", [LOSS, replace(LOSS, exact=True)], ids=["noisy", "exact"])
@pytest.mark.parametrize(
    ("base", "head", "verdict"), [(0, 0, "pass"), (0, 0.5, "regressed"), (0.5, 0, "pass")]
)
def test_zero_is_a_value_like_any_other(gate, metric, base, head, verdict):
    assert gate(metric, base, head)[0].verdict in (verdict, "improved" if verdict == "pass" else verdict)


def test_a_figure_that_head_stopped_giving_is_no_clean_pass(gate):
    found, row = gate(RATE, 50, None)
    assert (found.verdict, found.reason_type, row.presence) == ("inconclusive", "metric-missing", "removed")


def test_so_is_one_that_only_its_entry_under_ops_gates(gate):
    found, _ = gate(replace(RATE, gated=False), 50, None, Rules(ops={RATE.name: OpRule(0.05)}))
    assert (found.verdict, found.reason_type, found.notes) == ("inconclusive", "metric-missing", ())


def test_a_tested_figure_takes_its_share_of_the_false_alarms():
    def confidence(*metrics):
        base, head = exact.runs(8, a=1), exact.runs(8, a=2, noise=0.01)
        for metric in metrics:
            base, head = (
                tuple(map(functools.partial(exact.having, metric=metric, value=1), s)) for s in (base, head)
            )
        return exact.paired(base, head).comparison.ops[0].confidence

    assert 1 - confidence(RATE, LOSS, SCORE) == pytest.approx((1 - confidence()) / 3)
