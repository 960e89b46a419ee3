"""Seeded histories of a workload with a total and four ops, on a machine whose speed drifts."""

import hashlib
import math
import random
from datetime import datetime, timedelta
from pathlib import Path

from regressgate.history.model import Measured, Reading, RecordedRun
from regressgate.history.timelines import timelines
from tests.expected import expected

OPS = {"aten::addmm": 4e6, "aten::bmm": 2e6, "aten::gelu": 1e6, "aten::add": 5e5}
_PAIR_NOISE, _T_AT_8_PAIRS = 0.008, 2.571


def commit_id(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def step(at, size=1.1):
    return lambda commit: size if commit >= at else 1.0


def history(code=None, *, seed=0, commits=60, base=lambda commit: commit - 1, machine=None, name="model"):
    """`code` gives ops, by name, their slowness at each commit; `machine` gives the machine's."""
    rng, drift, runs = random.Random(seed), 0.0, []

    def times(commit):
        ops = {op: time * (code or {}).get(op, lambda _: 1.0)(commit) for op, time in OPS.items()}
        return {"Total": sum(ops.values()), **ops}

    for commit in range(1, commits + 1):
        drift = 0.5 * drift + rng.gauss(0, 0.06)
        speed = math.exp(drift) * (machine(commit) if machine else 1)
        readings = []
        for row, time in times(commit).items():
            paired = {}
            if base:
                ratio = time / times(base(commit))[row] * math.exp(rng.gauss(0, _PAIR_NOISE))
                paired = {"change": ratio - 1, "margin": _T_AT_8_PAIRS * _PAIR_NOISE, "confidence": 0.95}
                paired["verdict"] = "regressed" if ratio > 1.05 else "improved" if ratio < 0.95 else None
            about = {"kind": "op", "domain": "cpu"} if row in OPS else {"kind": "total"}
            readings.append(Reading(name=row, time=time * speed * rng.gauss(1, 0.015), **about, **paired))
        workload = Measured(
            id=name, base_commit=base and commit_id(base(commit)), samples=8, readings=tuple(readings)
        )
        date = f"{datetime(2026, 1, 1) + timedelta(hours=commit):%Y-%m-%dT%H:%M:%SZ}"
        about = {"subject": f"Change {commit}", "committed": date, "recorded": date}
        runs.append(RecordedRun(commit=commit_id(commit), machine="cpu A", workloads=(workload,), **about))
    return runs


def marks(runs):
    """By row, for the one workload and hardware."""
    [timeline] = timelines(runs)
    return {series.name: series.trend.marks for series in timeline.series if series.trend.marks}


def assert_golden(name, text):
    assert text == expected(Path(__file__).with_name("golden") / f"{name}.txt", text)
