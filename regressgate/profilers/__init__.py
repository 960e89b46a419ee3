"""One file per profiler. Each names a `Profiler`, and is cheap to import: libraries load in the worker.

A profiler records; it never times the total and never judges.
"""

from collections.abc import Callable
from dataclasses import dataclass

from regressgate.model.profile import Profile
from regressgate.model.registry import Registry
from regressgate.model.subject import Detail, Recorder, Site, Subject
from regressgate.model.workload import Workload


@dataclass(frozen=True)
class Profiler:
    """How to profile a worker. `open` runs inside it, and the other functions in the gate's process."""

    open: Callable[[Subject, Site], Recorder]
    preload: tuple[str, ...] = ()  # third-party modules for the fork server to import
    check: Callable[[Workload], None] = lambda workload: None  # raises SettingError if a tool is missing
    # Words to put before the worker's command line. With any, the worker is a new interpreter, not a fork.
    wrap: Callable[[Site], list[str]] = lambda site: []
    # The late profiles of a wrapped worker, read after its exit. `Detail` is given if it was inspected.
    collect: Callable[[Site, Detail | None], list[Profile]] = lambda site, detail: []


def _open_none(subject: Subject, site: Site) -> Recorder:
    from regressgate.profilers.lines import LineRecorder

    return LineRecorder(subject)


NONE = Profiler(open=_open_none)

PROFILERS: Registry[Profiler] = Registry(
    "regressgate.profilers",
    {
        "torch": "regressgate.profilers.torch:PROFILER",
        "onnxruntime": "regressgate.profilers.onnxruntime:PROFILER",
        "nsys": "regressgate.profilers.nsys:PROFILER",
        "cprofile": "regressgate.profilers.cprofile:PROFILER",
        "etdump": "regressgate.profilers.etdump:PROFILER",
        "trace": "regressgate.profilers.trace:PROFILER",
        "none": "regressgate.profilers:NONE",
    },
)
