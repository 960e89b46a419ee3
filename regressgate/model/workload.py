"""A workload as the user declared it. The fields of `Settings` are the YAML keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from regressgate.model.errors import RegressgateError, SettingError
from regressgate.model.fields import Command, Count, Natural, NonNegative, Percent, Seconds
from regressgate.model.metric import Metric


@dataclass(frozen=True)
class OpRule:
    """Settings for the ops that match one pattern."""

    threshold: Percent | None = None
    ignore: bool = False


@dataclass(frozen=True)
class MetricRule:
    """Settings for one figure of the whole workload."""

    threshold: Percent | None = None


@dataclass(frozen=True)
class Group:
    """A row that sums several ops. Each list of patterns defaults to the other."""

    count: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    threshold: Percent | None = None


@dataclass(frozen=True)
class Tolerance:
    """How far a result may move: `atol + rtol * abs(base)`."""

    rtol: NonNegative = 1e-4
    atol: NonNegative = 1e-6


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a workload is judged. Changing these never makes a baseline stale."""

    threshold: Percent = 0.05
    min_share: Percent = 0.02
    memory_threshold: Percent | bool = 0.10  # false switches the memory gate off
    ops: Mapping[str, OpRule] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    output: Tolerance | bool = True
    metrics: Mapping[str, MetricRule | bool] = field(default_factory=dict)  # false switches one off

    def is_on(self, metric: Metric) -> bool:
        is_memory_off = metric.category == "memory" and self.memory_threshold is False
        return self.metrics.get(metric.name, not is_memory_off) is not False


@dataclass(frozen=True, kw_only=True)
class Settings(Rules):
    """How a workload is run."""

    kind: str
    params: Any = field(default_factory=dict)  # an instance of the kind's `params` type, or a dict
    factory: str | None = None  # module:function
    backend: str | None = None  # eager, torch.compile or module:function
    run: Command = ()
    trace: str | None = None  # a file that `run` writes
    profiler: str = ""  # `config/` fills in the kind's default
    device: str = "cpu"
    threads: Count = 1
    env: Mapping[str, str] = field(default_factory=dict)
    warmup: Natural = 3
    timeout: Seconds = 120.0  # for one set-up or one iteration
    budget: Seconds = 60.0  # how long to keep sampling while it is inconclusive
    enabled: bool = True
    build: str | None = None  # a shell command, run once a side
    data: tuple[str, ...] = ()  # files outside git that base may share
    preload: tuple[str, ...] = ()  # third-party modules for the fork server to import
    tune_heap: bool = True
    take_turns: bool = False  # never have both sides alive at once


@dataclass(frozen=True, kw_only=True)
class Workload(Settings):
    """One cell of a declared workload's matrix."""

    id: str
    file: str = ""  # relative to the project root
    lines: Mapping[str, int] = field(default_factory=dict)  # by dotted key; "" is the workload's own

    def located(self, error: SettingError) -> RegressgateError:
        """The same error, opening with the file and line of the setting."""
        key = error.key
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return RegressgateError(f"{self.file}:{self.lines.get(key, 1)}: workload '{self.id}': {error}")
