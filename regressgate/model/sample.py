"""What worker processes measured, and the machine they measured on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from regressgate.model.profile import OpId
from regressgate.model.work import Output, Work


@dataclass(frozen=True)
class Sample:
    """One process. Times are per iteration, one value a round; a baseline keeps only their median."""

    totals: tuple[float, ...]  # measured without the profiler
    ops: Mapping[OpId, tuple[float, ...]] = field(default_factory=dict)  # self times, all the same length
    probe_ns: float | None = None  # the time of fixed work beside it: the machine's speed just then
    peak_bytes: int | None = None
    parent: int = 0  # samples with the same number come from one fork server, and are not independent


@dataclass(frozen=True)
class Evidence:
    """Everything known about one side of a comparison."""

    samples: tuple[Sample, ...] = ()
    work: Work | None = None
    output: Output | None = None  # None when it is switched off, or differs between processes
    unit: str = "ns"  # of the ops' times; totals are always ns
    figures: tuple[tuple[str, str, float], ...] = ()  # as on a Profile; the median of all captures
    notes: tuple[str, ...] = ()
    unsteady: tuple[Output, ...] = ()  # the processes' outputs, when they differ


@dataclass(frozen=True)
class Machine:
    """The hardware that times belong to. It never holds a host name."""

    cpu: str
    instructions: str  # the instruction set in use, such as "AVX512"
    cores: int  # usable ones, after the affinity mask and the cgroup quota
    accelerator: str | None = None

    def __str__(self) -> str:
        cores = f"{self.cores} core{'s' if self.cores != 1 else ''}"
        return ", ".join(filter(None, (self.cpu, self.instructions, cores, self.accelerator)))
