"""What every job that measures needs: workers, sides, a way to show progress, and checks before it starts."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regressgate.config.project import Project
from regressgate.measure.processes import Side, Workers
from regressgate.measure.sides import Sides
from regressgate.model.errors import DeviceAbsentError, RegressgateError, SettingError, WorkloadError
from regressgate.model.report import Comparison
from regressgate.model.workload import Workload
from regressgate.profilers import PROFILERS
from regressgate.workloads import KINDS

Progress = Callable[[str, float], None]
"""Told what is going on, and what fraction of the job is done."""


@dataclass(frozen=True)
class RunContext:
    project: Project
    workers: Workers
    sides: Sides
    progress: Progress
    declared: int  # the workloads of a whole build, which share its false alarms


@contextlib.contextmanager
def open_context(
    project: Project, progress: Progress, *, declared: int = 1, base_python: str | None = None
) -> Iterator[RunContext]:
    with _sigterm_interrupts(), Sides(project, base_python) as sides, Workers() as workers:
        yield RunContext(project, workers, sides, progress, max(declared, 1))


@contextlib.contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """A cancelled CI job or a closed terminal gets the same cleaning up as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    endings = {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
    heeded = [ending for ending in endings if signal.getsignal(ending) != signal.SIG_IGN]  # not under nohup
    before = {ending: signal.signal(ending, signal.default_int_handler) for ending in heeded}
    try:
        yield
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)


def preflight(context: RunContext, workloads: Sequence[Workload]) -> None:
    """Raise, with file and line, for any setting that names something missing. Builds head on the way."""
    found: set[str] = set()
    for workload in workloads:
        context.progress(f"checking {workload.id}", 0)
        try:
            # A build that fails or an import that crashes is that workload's own error, and will come again.
            with contextlib.suppress(WorkloadError):
                _check(context, context.sides.head(workload), found)
        except SettingError as error:
            raise workload.located(error) from None


def _check(context: RunContext, side: Side, found: set[str]) -> None:
    workload, root = side.workload, side.project.root
    for path in workload.data:
        if not (root / path).exists():
            raise SettingError("data", f"there is no {path} in {root}. Fetch it, or correct the path.")
    KINDS.load(workload.kind).check(workload, root)
    PROFILERS.load(workload.profiler).check(workload)
    for key, name in (("factory", workload.factory), ("backend", workload.backend)):
        if name and ":" in name and name not in found:
            found.add(name)
            with context.workers.start(side, wrapped=False) as worker:
                worker.ask("find_function", key, name, doing=f"importing {name}")


def unmeasured(workload: Workload, error: RegressgateError) -> Comparison:
    verdict = "skipped" if isinstance(error, DeviceAbsentError) else "error"
    return Comparison(id=workload.id, verdict=verdict, reason=str(error))  # type: ignore[arg-type]


def library_changes(
    base: Mapping[str, str], head: Mapping[str, str]
) -> dict[str, tuple[str | None, str | None]]:
    """Only versions count. A library that one side alone imports is a change in the code."""
    return {name: (base[name], head[name]) for name in head if name in base and base[name] != head[name]}
