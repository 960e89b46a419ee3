"""A stopwatch that knows how long other processes kept this one off its core, and the probes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import geometric_mean

from regressgate.profilers.clocks import process_clock_ns, wall_clock_ns

_COARSEST_TICK_NS = 1e5

if sys.platform == "linux":
    import resource

    def _waits() -> int | None:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
else:

    def _waits() -> int | None:
        return None


@dataclass(frozen=True)
class Lap:
    wall_ns: float
    preempted_ns: float = 0.0  # ready to run while another process had the core; zero when that is not known

    @property
    def own_ns(self) -> float:
        return self.wall_ns - self.preempted_ns


def lap(function: Callable[[], object], loops: int = 1) -> Lap:
    """A thread that never chose to wait was running or preempted, so its CPU time is its true time."""
    waits, cpu_start, start = _waits(), process_clock_ns(), wall_clock_ns()
    for _ in range(loops):
        function()
    wall_ns = wall_clock_ns() - start
    cpu_ns = process_clock_ns() - cpu_start
    never_waited = waits is not None and waits == _waits()
    return Lap(wall_ns, max(wall_ns - cpu_ns, 0) if never_waited and cpu_ns and cpu_clock_is_fine() else 0)


@cache
def cpu_clock_is_fine() -> bool:
    """False where CPU time moves in ticks, such as gVisor's of 10 ms. They would pass for preemption."""
    readings = sorted({process_clock_ns() for _ in range(500)})
    return any(later - earlier < _COARSEST_TICK_NS for earlier, later in pairwise(readings))


class Probes:
    """Small fixed work (arithmetic, memory, dispatch) whose time tells the machine's speed just now."""

    def __init__(self) -> None:
        import numpy

        matrix = numpy.ones((128, 128), numpy.float32)
        product = matrix.copy()
        source = numpy.ones(1 << 19, numpy.float32)
        target = source.copy()
        self._probes: list[tuple[Callable[[], object], int]] = [
            (lambda: numpy.matmul(matrix, matrix, out=product), 6),
            (lambda: numpy.add(source, source, out=target), 2),
            (lambda: sum(abs(number) for number in range(500)), 10),
        ]

    def time_ns(self) -> float:
        laps = []
        for probe, loops in self._probes:
            probe()  # what the workload left in the caches must not count
            laps.append(lap(probe, loops))
        return geometric_mean(each.own_ns for each in laps)
