"""What can be measured. Other code asks a metric for its properties, and never for its name."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

__all__ = ["Metric"]  # for add-ons


@dataclass(frozen=True)
class Metric:
    """Two metrics are the same when their name, unit and category are."""

    name: str
    unit: str
    _: KW_ONLY
    # "time" moves with the machine's speed, as a rate does too. "memory" follows `memory_threshold`.
    category: Literal["time", "work", "memory", "other"] = "other"
    better: Literal["lower", "higher"] = field(default="lower", compare=False)
    exact: bool = field(default=False, compare=False)  # then it is held against its threshold with no test
    threshold: float | None = field(default=None, compare=False)  # a fraction; None takes the workload's
    smallest: float = field(default=0, compare=False)  # the smallest change that matters, in `unit`
    gated: bool = field(default=True, compare=False)  # False: only when `ops:` gives it a threshold

    @property
    def sign(self) -> int:
        """1 if a rise is a regression, and -1 if a fall is."""
        return 1 if self.better == "lower" else -1

    @property
    def reported_as(self) -> str:
        """The `metric` of its rows in a report."""
        return self.category if self.category == "memory" else self.name

    def in_unit(self, unit: str) -> "Metric":
        return replace(self, unit=unit)


TIME = Metric("time", "ns", category="time")  # of a whole iteration, or an op's self time
PROBE = Metric("probe", "ns", category="time", gated=False)  # of fixed work: the machine's speed just then
CALLS = Metric("calls", "calls", category="work", exact=True)
FLOPS = Metric("flops", "flops", category="work", exact=True)
ELEMENTS = Metric("elements", "elements", category="work", exact=True)
ALLOCATED = Metric("bytes allocated", "bytes", category="memory", exact=True, smallest=64 << 10)
# The heap's layout alone moves a peak by a few megabytes.
PEAK_MEMORY = Metric("peak memory", "bytes", category="memory", smallest=8 << 20)

BUILT_IN = (TIME, PROBE, CALLS, FLOPS, ELEMENTS, ALLOCATED, PEAK_MEMORY)
_REPORTED = {metric.reported_as: metric for metric in (TIME, CALLS, FLOPS, ELEMENTS, ALLOCATED)}


def reported_metric(word: str) -> Metric:
    """The metric that a stored row's `metric` stands for, as far as that word tells."""
    return _REPORTED.get(word) or Metric(word, "")
