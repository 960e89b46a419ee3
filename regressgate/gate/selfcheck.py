"""Compares the code with itself, to learn what this machine can see."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regressgate.compare.paired import PAIRS_TO_REGRESS, PairedTest, pairs_to_prove, smallest_provable
from regressgate.gate.context import RunContext, preflight, unmeasured
from regressgate.gate.pairs import settle
from regressgate.measure.sampler import Sampler
from regressgate.model.errors import WorkloadError
from regressgate.model.report import Comparison
from regressgate.model.workload import Workload
from regressgate.stats.estimates import BUILD_ALPHA

_PAIRS = 12  # enough to know the noise to about a fifth


@dataclass(frozen=True)
class Sight:
    """What a paired run can see in one row."""

    name: str
    noise: float  # the standard deviation of one pair's change
    smallest: float  # the smallest change that could be proved within the budget
    seconds: float  # to prove a change the size of its threshold
    threshold: float


@dataclass(frozen=True)
class Selfcheck:
    comparison: Comparison  # as the gate would have judged it
    sights: tuple[Sight, ...] = ()  # the total, then each op that is judged alone, noisiest first
    advice: tuple[str, ...] = ()


def selfcheck(context: RunContext, workloads: Sequence[Workload]) -> Iterator[Selfcheck]:
    preflight(context, workloads)
    for at, workload in enumerate(workloads):
        try:
            side = context.sides.head(workload)
            sampler = Sampler(context.workers, [side, side])
            comparison = settle(context, sampler, done=at / len(workloads))
            while sampler.count < _PAIRS and sampler.seconds < workload.budget:
                sampler.sample()
        except WorkloadError as error:
            yield Selfcheck(unmeasured(workload, error))
            continue
        sights = _sights(sampler, comparison, workload, context.declared)
        yield Selfcheck(comparison, sights, tuple(_advice(sampler, sights, workload)))


def _sights(sampler: Sampler, comparison: Comparison, workload: Workload, declared: int) -> tuple[Sight, ...]:
    test = PairedTest(*(tally.samples for tally in sampler.tallies))
    pair_s = sampler.seconds / sampler.count
    affordable = max(int(workload.budget / pair_s), 3)
    ops = [row for row in comparison.ops if row.threshold is not None and row.domain]
    sights = []
    for row in [*filter(None, [comparison.total]), *ops]:
        estimate = test.estimate([(row.domain, row.name)] if row.domain else None)
        noise = estimate.error * math.sqrt(sampler.count)
        alpha = BUILD_ALPHA / declared / 2 / (len(ops) + 1 if row.domain else 1)
        threshold = row.threshold or 0
        seconds = pairs_to_prove(threshold, noise, alpha) * pair_s
        sights.append(Sight(row.name, noise, smallest_provable(affordable, noise, alpha), seconds, threshold))
    return (sights[0], *sorted(sights[1:], key=lambda sight: -sight.noise))


def _advice(sampler: Sampler, sights: Sequence[Sight], workload: Workload) -> Iterator[str]:
    total, *ops = sights
    if sampler.seconds / sampler.count * PAIRS_TO_REGRESS > workload.budget:
        yield "The budget pays for too few pairs. Raise `budget:`, lower `warmup:`, or shrink the workload."
    if total.smallest > total.threshold:
        yield f"Raise `budget:` to {total.seconds:.0f}s, or `threshold:` to {total.smallest:.0%}."
        if workload.threads > 1:
            yield "One thread is steadier than several."
    for op in ops:
        if op.smallest > op.threshold:
            percent = math.ceil(op.smallest * 100)
            yield f"Give '{op.name}' a threshold of {percent}% under `ops:`, or raise `min_share:`."
