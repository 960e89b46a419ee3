"""`profiler: cprofile`: Python functions as ops."""

import cProfile
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from regressgate.model.located import Located
from regressgate.model.profile import Profile
from regressgate.model.subject import Detail, Recorder, Repeat, Site, Subject
from regressgate.profilers import Profiler
from regressgate.profilers.cprofile_lines import locate_functions
from regressgate.profilers.lines import python_time
from regressgate.traces.formats.cprofile import stable_names, stats_profile

_OUR_WRAPPERS = tuple(
    f"regressgate/workloads/{name}.py"
    for name in ("python/function", "python/torch_backend", "python/torch_device", "pytest_benchmark/subject")
)
_ONE_THREAD = "Before Python 3.12, cProfile does not see functions that run in other threads."
_TIMES_ONLY = "cProfile records no memory, shapes or stacks. The .prof file holds each function's callers."


class _Recorder(Recorder):
    def __init__(self, subject: Subject, site: Site) -> None:
        self._subject = subject
        self._root = site.root

    def profile(self, repeat: Repeat) -> Profile:
        profiler = cProfile.Profile()
        repeat(partial(profiler.runcall, self._subject.call))
        return self._summary(profiler)

    def inspect(self, detail: Detail) -> Profile:
        profiler = cProfile.Profile()
        profiler.runcall(self._subject.call)
        detail.folder.mkdir(parents=True, exist_ok=True)
        profiler.dump_stats(detail.folder / "trace.prof")
        profile = self._summary(profiler)
        if detail.memory or detail.shapes or detail.stack:
            return replace(profile, notes=(*profile.notes, _TIMES_ONLY))
        return profile

    def locate(self, sources: Mapping[str, str]) -> Located:
        """Lines take a second iteration: the tracer would be profiled with the first."""
        profiler = cProfile.Profile()
        profiler.runcall(self._subject.call)
        stats = _stats(profiler)
        calls = tuple(locate_functions(stats, stable_names(stats, self._root), sources))
        if self._subject.reset:
            self._subject.reset()
        return Located(calls, python_time(self._subject, sources), ops_are_functions=True)

    def _summary(self, profiler: cProfile.Profile) -> Profile:
        stats = _stats(profiler)
        unseen = sys.version_info < (3, 12) and threading.active_count() > 1
        # A workload that is one compiled call has no functions, and yet nothing is missing.
        return replace(stats_profile(stats, self._root), gaps=(), notes=(_ONE_THREAD,) if unseen else ())


def _stats(profiler: cProfile.Profile) -> dict[Any, Any]:
    profiler.create_stats()
    return {
        key: row
        for key, row in profiler.stats.items()
        if not key[0].replace("\\", "/").endswith(_OUR_WRAPPERS) and "_lsprof.Profiler" not in key[2]
    }


PROFILER = Profiler(open=_Recorder)
