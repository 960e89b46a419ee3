"""Runs one workload once, under its profiler, and keeps the native trace."""

from dataclasses import dataclass, replace

from regressgate.gate.context import RunContext, preflight
from regressgate.measure.session import Session
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail
from regressgate.model.work import Output
from regressgate.model.workload import Workload


@dataclass(frozen=True)
class Inspection:
    output: Output
    iteration_ns: float  # the fastest of the warm-up, without the profiler
    peak_bytes: int | None
    profile: Profile


def inspect_workload(context: RunContext, workload: Workload, detail: Detail) -> Inspection:
    preflight(context, [workload])
    context.progress(f"profiling {workload.id}", 0)
    detail.folder.mkdir(parents=True, exist_ok=True)
    with context.workers.start(context.sides.head(workload)) as worker:
        session = Session(worker, workload.warmup, with_work=False, with_output=True)
        profile = session.inspect(detail) or Profile(workload.profiler, ())
    profile = replace(profile, notes=(*session.ready.notes, *profile.notes))
    return Inspection(session.output or (), session.iteration_ns, session.ready.peak_bytes, profile)
