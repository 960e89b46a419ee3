"""What a run has to say beside its findings. `report/notes.py` words each, and nothing reads the words."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from regressgate.model.acceptance import Limits
from regressgate.model.errors import RegressgateError

Excess = tuple[str, float, float | None]  # a row's name, how much worse it got, and its limit


@dataclass(frozen=True)
class Note:
    """A note on a workload or a run, or the reason for a verdict."""


class NotAccepted(Note):
    """Why an acceptance did not apply."""


@dataclass(frozen=True)
class Remark(Note):
    """A kind's, a profiler's or the user's own words."""

    text: str


class GrowthOffset(Note):
    """Work grew, and is offset by a faster total."""


class MixedWork(Note):
    """Some ops do more and others less, which work alone cannot judge."""


class WorkNotComparable(Note):
    """A side has no work that is the same on all hardware."""


@dataclass(frozen=True)
class UnknownOp(Note):
    pattern: str


@dataclass(frozen=True)
class OutputDiffers(Note):
    path: str
    aspect: Literal["new", "gone", "shape", "dtype", "non-finite", "value", "mean"]
    base: object = None
    head: object = None


class KernelsMissing(Note):
    """Base ran GPU kernels, and head's capture has none."""


@dataclass(frozen=True)
class UnitsDiffer(Note):
    base: str
    head: str


@dataclass(frozen=True)
class TooNoisy(Note):
    change: float  # that it could not rule out


@dataclass(frozen=True)
class MetricMissing(Note):
    name: str


@dataclass(frozen=True)
class MachineDrifted(Note):
    change: float  # of the total as measured


@dataclass(frozen=True)
class UnsteadyOutput(Note):
    difference: OutputDiffers


@dataclass(frozen=True)
class NonFiniteOutput(Note):
    count: int


@dataclass(frozen=True)
class NoOps(Note):
    profiler: str


@dataclass(frozen=True)
class SlowImports(Note):
    seconds: float
    modules: tuple[str, ...]


@dataclass(frozen=True)
class TooFewCores(Note):
    threads: int
    cores: int


class TookTurns(Note):
    """The sides were not alive at once."""


@dataclass(frozen=True)
class TooFewPairs(Note):
    pairs: int
    needed: int
    budget_s: float
    needed_s: float


class NoBaseline(Note):
    """The workload has none yet."""


@dataclass(frozen=True)
class NotOnBase(Note):
    is_test: bool


@dataclass(frozen=True)
class DefinitionChanged(Note):
    old: Mapping[str, object]  # only the settings that differ; one at its default is absent
    new: Mapping[str, object]


@dataclass(frozen=True)
class OtherMachine(Note):
    machine: str
    is_outdated: bool  # this machine has times, from before a change


@dataclass(frozen=True)
class OutdatedTimes(Note):
    machine: str


class InputsChanged(Note):
    """Files outside git differ from those that the baseline measured."""


@dataclass(frozen=True)
class InexactBase(Note):
    commit: str


@dataclass(frozen=True)
class NoReplay(Note):
    obstacle: (
        Literal["inputs", "build", "code"] | Path | RegressgateError | TooFewPairs
    )  # a Path is a changed lock file


@dataclass(frozen=True)
class Replayed(Note):
    commit: str


@dataclass(frozen=True)
class ReplayPassed(Note):
    commit: str


@dataclass(frozen=True)
class Accepted(Note):
    file: str
    limits: Limits


class AcceptanceDropped(Note):
    """A new baseline took its place."""


@dataclass(frozen=True)
class AcceptanceUnreadable(NotAccepted):
    error: RegressgateError


@dataclass(frozen=True)
class AcceptanceLapsed(NotAccepted):
    file: str
    is_merged: bool  # or else the baseline was updated


@dataclass(frozen=True)
class AcceptanceExceeded(NotAccepted):
    file: str
    excesses: tuple[Excess, ...]
    is_proven: bool = True


@dataclass(frozen=True)
class AcceptanceUnsized(NotAccepted):
    file: str


@dataclass(frozen=True)
class NoCause(Note):
    error: Exception | None = None


@dataclass(frozen=True)
class BaseNotCaptured(Note):
    error: RegressgateError | None = None  # None when git lacks its code


@dataclass(frozen=True)
class TracesLost(Note):
    error: Exception | None = None  # None when they were not in a shard's folder


@dataclass(frozen=True)
class UnmarkedFile(Note):
    file: str


@dataclass(frozen=True)
class UncollectedTests(Note):
    file: str
    problem: str


@dataclass(frozen=True)
class IgnoredTests(Note):
    file: str


@dataclass(frozen=True)
class OrphanedBaselines(Note):
    files: tuple[str, ...]


@dataclass(frozen=True)
class NotSelected(Note):
    ids: tuple[str, ...]


@dataclass(frozen=True)
class SameLibraries(Note):
    files: tuple[str, ...]
