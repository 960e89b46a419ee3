"""Saves each workload's self times from one profiled call, after three that warm it."""

import json
import sys
import time
from pathlib import Path

import torch
from steps import NAMES, onnx_session, opened

from regressgate.profilers.torch.events import flatten, host_ops, nest
from regressgate.traces.formats.onnxruntime import run_profiles


def timed(step):
    start = time.perf_counter_ns()
    step()
    return time.perf_counter_ns() - start


ops, totals = {}, {}
for name in sorted(set(NAMES) - {"onnx"}):
    with opened(name) as step:
        for _ in range(4):
            with torch.autograd.profiler.profile(use_kineto=True) as session:
                totals[name] = timed(step)
    ops[name] = host_ops(flatten(nest(session.kineto_results.events())))
session, step = onnx_session("profile")
for _ in range(4):
    totals["onnx"] = timed(step)
ops["onnx"] = run_profiles(Path(session.end_profiling()))[-1].ops

folder = Path(sys.argv[1])
folder.mkdir()
times = {
    name: {op.name: op.self_time for op in found} | {"Total": totals[name]} for name, found in ops.items()
}
(folder / "ops.json").write_text(json.dumps(times))
