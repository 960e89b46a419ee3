"""Evidence with no chance in it, so that a test can stand right at a rule's edge."""

import math
from dataclasses import replace
from typing import NamedTuple

from regressgate.compare.designs import PairedDesign, StoredDesign
from regressgate.compare.judge import judge, judge_work
from regressgate.model.metric import TIME
from regressgate.model.report import Comparison
from regressgate.model.sample import Evidence, Quantity
from regressgate.model.work import OpWork, Work
from regressgate.model.workload import Rules
from regressgate.report.comparison import to_comparison
from regressgate.stats.stopping import Status
from tests.compare.synthetic import sample_of


class Judged(NamedTuple):
    comparison: Comparison
    status: Status


def time_of(*names):
    return Quantity(TIME, tuple(("cpu", name) for name in names))


A, B = time_of("a"), time_of("b")


def runs(count, *, noise=0.0, probe=None, total=None, **ms):
    """One process a run. Each time lies `noise` above and below its mean in turn."""

    def sample(at):
        swing = 1e6 * math.exp(noise * (-1) ** at)
        ops = {("cpu", name): (time * swing,) for name, time in ms.items()}
        return sample_of(((total or sum(ms.values())) * swing,), ops, probe=probe, fork_server=at)

    return tuple(map(sample, range(count)))


def having(sample, metric, value, op=None):
    return replace(sample, series=sample.series | {(metric, op): (value,)})


def side(samples, **calls):
    ops = tuple(OpWork(name, calls=calls.get(name, 100)) for _, name in sorted(samples[0].ops))
    return Evidence(samples, Work(ops, ops))


def judged(base, head, rules=None, design=PairedDesign, **options):
    """With no `design`, base is from other hardware."""
    if design is None:
        judgement = judge_work(rules or Rules(), base, head)
    else:
        judgement = judge(rules or Rules(), base, head, design(base.samples, head.samples), **options)
    return Judged(to_comparison("w", judgement), judgement.status)


def paired(base, head, rules=None, calls=None, **options):
    return judged(side(base), side(head, **calls or {}), rules, **options)


def stored(base, head, rules=None, calls=None):
    return paired(base, head, rules, calls, design=StoredDesign)
