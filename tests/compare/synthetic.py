"""Seeded evidence of a made-up workload, sampled until the gate's own rules would stop."""

import math
import random
from dataclasses import dataclass, field, replace

from regressgate.compare.designs import PairedDesign, StoredDesign
from regressgate.compare.judge import judge, judge_work
from regressgate.model.metric import PEAK_MEMORY, PROBE, TIME
from regressgate.model.sample import Evidence, Sample
from regressgate.model.work import Array, OpWork, Work
from regressgate.model.workload import Rules
from regressgate.report.comparison import to_comparison
from regressgate.stats.stopping import PairLimits, sample_pairs, sample_runs

MS = 1e6
MIB = 1 << 20


def sample_of(totals, ops=(), *, probe=None, peak=None, figures=(), fork_server=0):
    """`totals` and each of `ops` have a time for each round. `figures` has one value for each metric."""
    wholes = {PROBE: probe, PEAK_MEMORY: peak, **dict(figures)}
    series = {(TIME, None): tuple(totals)} | {(TIME, op): times for op, times in dict(ops).items()}
    series |= {(metric, None): (value,) for metric, value in wholes.items() if value is not None}
    return Sample(series, fork_server)


@dataclass(frozen=True)
class Op:
    ms: float
    calls: int = 8
    elements: int = 8000
    allocated: int = MIB
    free: bool = False
    domain: str = "cpu"


OPS = {
    "mm": Op(4.0),
    "softmax": Op(2.0),
    "add": Op(1.4),
    "gelu": Op(0.8),
    "norm": Op(0.6),
    "mul": Op(0.15),
    "sub": Op(0.1),
}


@dataclass(frozen=True)
class Code:
    """One version of the workload, on a machine of some speed."""

    ops: dict = field(default_factory=lambda: OPS)
    between_ms: float = 1.0
    result: float = 1.0
    peak: int = 100 * MIB
    machine: float = 1.0  # every time is multiplied by this, the probes' too
    noise: float = 0.01
    figures: dict = field(default_factory=dict)  # by metric, on a machine of usual speed

    def with_ops(self, **ops):
        return replace(self, ops={name: op for name, op in (self.ops | ops).items() if op})

    def scaled(self, factor, *names):
        return self.with_ops(
            **{n: replace(self.ops[n], ms=self.ops[n].ms * factor) for n in names or self.ops}
        )

    def sample(self, rng, fork_server=0, shared=1.0):
        def noisy(ms):
            return ms * MS * self.machine * shared * math.exp(rng.gauss(0, self.noise))

        ops = {(op.domain, name): (noisy(op.ms),) for name, op in self.ops.items()}
        total = sum(times[0] for times in ops.values()) + noisy(self.between_ms)
        probe, peak = noisy(0.1), self.peak + rng.randrange(MIB)
        figures = {}
        for metric, value in self.figures.items():
            slowness = (self.machine * shared) ** metric.sign if metric.category == "time" else 1
            figures[metric] = value * slowness * math.exp(0 if metric.exact else rng.gauss(0, self.noise))
        return sample_of((total,), ops, probe=probe, peak=peak, figures=figures, fork_server=fork_server)

    def evidence(self, samples):
        whole = sum(op.ms for op in self.ops.values()) + self.between_ms
        work = tuple(
            OpWork(name, op.domain, op.calls, op.elements, None, op.allocated, op.ms / whole, op.free)
            for name, op in self.ops.items()
        )
        output = (Array("", "float32", (), (self.result,), abs(self.result)),)
        return Evidence(tuple(samples), Work(work, work), output)


def paired(base, head, rules=None, *, seed=0, most=40, **options):
    rng, old, new = random.Random(seed), [], []

    def take():
        moment = math.exp(rng.gauss(0, 0.2))  # both sides meet the same machine
        old.append(replace(base, machine=head.machine).sample(rng, shared=moment))
        new.append(head.sample(rng, shared=moment))
        return len(new)  # a second for each pair

    def look(is_last):
        design = PairedDesign(old, new, last_look=is_last)
        return judge(rules or Rules(), base.evidence(old), head.evidence(new), design, **options)

    return to_comparison("w", sample_pairs(take, look, PairLimits(most, overrun=0.9)))


def stored(base, head, rules=None, *, seed=0, **options):
    rng = random.Random(seed)

    def run(code, fork_server):
        shared = math.exp(rng.gauss(0, code.noise))
        return [code.sample(rng, fork_server, shared) for _ in range(2)]

    old, new = [sample for fork_server in range(8) for sample in run(base, fork_server)], []

    def take():
        new.extend(run(head, len(new)))
        return 0

    def look():
        return judge(
            rules or Rules(), base.evidence(old), head.evidence(new), StoredDesign(old, new), **options
        )

    *_, judgement = sample_runs(take, look, budget_s=60)
    return to_comparison("w", judgement)


def elsewhere(base, head, rules=None):
    """Against a baseline from other hardware."""
    samples = [head.sample(random.Random(seed)) for seed in range(2)]
    return to_comparison("w", judge_work(rules or Rules(), base.evidence(()), head.evidence(samples)))


def blamed(comparison):
    return {row.name for row in comparison.rows if row.verdict == "regressed"}
