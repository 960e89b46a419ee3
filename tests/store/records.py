"""Seeded records for baselines."""

import random

from regressgate.model.sample import Code, Machine, Record
from regressgate.model.workload import Workload
from tests.compare import synthetic

WORKLOAD = Workload(id="w", kind="python")
# Within our message about a damaged file: the JSON decoder's words, and the place that msgspec adds.
DECODERS_WORDS = r"(?<=damaged: ).*\(char \d+\)| - at `.*?`"


def record(cpu="A", code=None, seed=0):
    code = code or synthetic.Code()
    samples = [code.sample(random.Random(seed + server), server) for server in range(3)]
    machine = Machine(cpu, "AVX2", 2)
    return Record(machine, {"kind": "python"}, Code(f"{cpu}{seed}"), {}, "fork", 1, code.evidence(samples))
