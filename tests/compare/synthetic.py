"""Seeded evidence of a made-up workload, sampled until the gate's own rules would stop."""

import math
import random
from dataclasses import dataclass, field, replace

from regressgate.compare.judge import judge
from regressgate.compare.paired import PAIRS_TO_PASS, PairedTest
from regressgate.compare.stored import MOST_HEAD_RUNS, StoredTest
from regressgate.gate.pairs import wants_more
from regressgate.gate.stored import wants_another_run
from regressgate.model.report import FAILURES
from regressgate.model.sample import Evidence, Sample
from regressgate.model.work import Array, OpWork, Work
from regressgate.model.workload import Rules

MS = 1e6
MIB = 1 << 20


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

    def with_ops(self, **ops):
        return replace(self, ops={name: op for name, op in (self.ops | ops).items() if op})

    def scaled(self, factor, *names):
        return self.with_ops(
            **{n: replace(self.ops[n], ms=self.ops[n].ms * factor) for n in names or self.ops}
        )

    def sample(self, rng, parent=0, shared=1.0):
        def noisy(ms):
            return ms * MS * self.machine * shared * math.exp(rng.gauss(0, self.noise))

        ops = {(op.domain, name): (noisy(op.ms),) for name, op in self.ops.items()}
        total = sum(times[0] for times in ops.values()) + noisy(self.between_ms)
        return Sample((total,), ops, noisy(0.1), self.peak + rng.randrange(MIB), parent)

    def evidence(self, samples):
        whole = sum(op.ms for op in self.ops.values()) + self.between_ms
        work = tuple(
            OpWork(name, op.domain, op.calls, op.elements, None, op.allocated, op.ms / whole, op.free)
            for name, op in self.ops.items()
        )
        output = (Array("", "float32", (), (self.result,), abs(self.result)),)
        return Evidence(tuple(samples), Work(work, work), output)


def paired(base, head, rules=None, *, seed=0, most=40, **options):
    rng = random.Random(seed)
    old, new, failed_at = [], [], 0
    while True:
        moment = math.exp(rng.gauss(0, 0.2))  # both sides meet the same machine
        old.append(replace(base, machine=head.machine).sample(rng, shared=moment))
        new.append(head.sample(rng, shared=moment))
        if len(new) < min(PAIRS_TO_PASS, most):
            continue
        test = PairedTest(old, new, last_look=len(new) == most)
        found = judge("w", rules or Rules(), base.evidence(old), head.evidence(new), test, **options)
        failed_at = (failed_at or len(new)) if found.comparison.verdict in FAILURES else 0
        if len(new) == most or not wants_more(found, len(new), failed_at):
            return found.comparison


def stored(base, head, rules=None, *, seed=0, **options):
    rng = random.Random(seed)

    def run(code, parent):
        shared = math.exp(rng.gauss(0, code.noise))
        return [code.sample(rng, parent, shared) for _ in range(2)]

    old, new = [sample for parent in range(8) for sample in run(base, parent)], []
    for parent in range(MOST_HEAD_RUNS):
        new += run(head, parent)
        test = StoredTest(old, new)
        found = judge("w", rules or Rules(), base.evidence(old), head.evidence(new), test, **options)
        if not wants_another_run(found, parent + 1):
            break
    return found.comparison


def elsewhere(base, head, rules=None):
    """Against a baseline from other hardware."""
    samples = [head.sample(random.Random(seed)) for seed in range(2)]
    return judge("w", rules or Rules(), base.evidence(()), head.evidence(samples), None).comparison


def blamed(comparison):
    return {row.name for row in comparison.rows if row.verdict == "regressed"}
